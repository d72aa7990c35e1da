"""Several devices on CPUs: the threads of this process, or the ranks of an MPI job."""
