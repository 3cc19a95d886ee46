"""Plans as text and pictures. Each takes `GpuPlan`s, so it shows a finished run as well as a planned one."""
