exec "${PYTHON:-python3}" work.py bandwidth
