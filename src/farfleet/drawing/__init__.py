"""Tables, charts and pictures. Only this package uses rich and matplotlib, or chooses a colour."""
