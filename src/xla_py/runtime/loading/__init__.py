"""From object code to something that runs. It needs nothing of the compiler."""
