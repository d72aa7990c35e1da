"""Programs in files: `xla_py.load` reads any form, and `xla_py.export` writes a C library."""
