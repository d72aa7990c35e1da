"""Math functions on f32 and f64 expressions, within 2 and 4 ulp. See docs/numerics.md."""

import importlib
import pkgutil

# Importing a file enters its functions in `op_tables.FLOAT`.
for _file in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_file.name}")
