"""Files in and out: readers, the dataset folder and its report."""
