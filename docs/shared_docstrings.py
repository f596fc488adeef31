"""Show docstrings in the reference as they are after `@documented` has filled them in."""

import inspect
import pkgutil

import griffe


class SharedDocstrings(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring and any(
            "documented" in str(d.value) for d in vars(obj).get("decorators", ())
        ):
            obj.docstring.value = inspect.getdoc(pkgutil.resolve_name(obj.path))
