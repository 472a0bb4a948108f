"""The pages of the Python reference: Sphinx directives around the text that help() shows.

Sphinx's autodoc is not used, because it reads docstrings as reStructuredText rather than Markdown,
and takes nanobind's functions for data.
"""

import inspect
import re
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import acl
import upslope
from public_python import GENERATED_LINE, RETURNED, is_ours, public_modules

# The full name under which each object is described, by its id. Its other names link there.
Described = dict[int, str]


def signatures_of(function: Any, is_method: bool) -> list[str]:
    """One for each overload, from its opening parenthesis on, with short type names."""
    texts = [
        re.sub(r"\\=?(\d+)", lambda n, d=defaults: repr(d[int(n[1])]), text[text.index("(") :])
        for text, _, defaults in getattr(function, "__nb_signature__", ())
    ] or [str(inspect.signature(function)) if is_ours(function) else "(*args, **kwargs)"]
    if is_method:
        texts = [re.sub(r"^\(\w+[^,)]*(, /)?(, )?", "(", text) for text in texts]
    return [
        re.sub(r"~|\b(upslope|acl|collections|(numpy\.)?typing)[\w.]*\.", "", text)
        for text in texts
    ]


def description_of(value: Any) -> str:
    lines = inspect.cleandoc(value.__doc__ or "").splitlines()
    while lines and GENERATED_LINE.fullmatch(lines[0]):
        del lines[0]
    return "\n".join(lines)


def directive(kind: str, name: str, signatures: list[str], body: str) -> str:
    """MyST gives a directive one line of arguments, so each further overload is its own."""
    fence = "`" * (5 if kind == "class" else 4)
    *earlier, last = (f"{fence}{{py:{kind}}} {name}{signature}\n" for signature in signatures)
    overloads = [f"{line}{':no-index:' * (i > 0)}\n{fence}\n" for i, line in enumerate(earlier)]
    return f"{''.join(overloads)}{last}{':no-index:' * bool(earlier)}\n\n{body}\n{fence}\n"


def class_entry(name: str, kind: type, prefix: str, described: Described) -> str:
    """Leaves out what a public base describes: its members, and overrides with no docstring."""
    bases = [b for b in kind.__mro__[1:] if is_ours(b) and not b.__name__.startswith("_")]
    members = {
        member: value
        for owner in filter(is_ours, reversed(kind.__mro__))
        for member, value in vars(owner).items()
        if value.__doc__ and all(inspect.getattr_static(b, member, 0) is not value for b in bases)
    }
    signatures, body = [""], [description_of(kind)]
    if is_ours(constructor := inspect.getattr_static(kind, "__init__")) and kind not in RETURNED:
        signatures = [text.removesuffix(" -> None") for text in signatures_of(constructor, True)]
        body.append(description_of(constructor))
    if bases:
        body.append(f"Base class: {{py:class}}`~.{bases[0].__name__}`.")
    body += entries(dict(sorted(members.items())), f"{prefix}.{name}", described, in_class=True)
    return directive("class", name, signatures, "\n\n".join(body))


def entries(
    members: Mapping[str, Any], prefix: str, described: Described, in_class: bool = False
) -> Iterator[str]:
    links = []
    for name, member in members.items():
        value = getattr(member, "__func__", member)
        if name.startswith("_") or not (callable(value) or isinstance(value, property)):
            continue
        if (
            first_name := described.setdefault(id(value), f"{prefix}.{name}")
        ) != f"{prefix}.{name}":
            links.append(f"{{py:obj}}`{name} <{first_name}>`")
        elif isinstance(value, type):
            yield class_entry(name, value, prefix, described)
        elif isinstance(value, property):
            yield directive("property", name, [""], description_of(value))
        else:
            signatures = signatures_of(value, in_class and not isinstance(member, staticmethod))
            kind = "method" if in_class else "function"
            yield directive(kind, name, signatures, description_of(value))
    if links:
        yield f"Also in `{prefix}`, and described elsewhere: {', '.join(links)}."


def module_page(module: ModuleType, described: Described) -> str:
    name = module.__name__
    members = {
        member: getattr(module, member) for member in getattr(module, "__all__", dir(module))
    }
    parts = [f"# {name}", f"```{{py:module}} {name}\n```", description_of(module)]
    parts += entries(members, name, described)
    if module is upslope:
        parts.append("## Classes that calls return")
        parts += entries({kind.__name__: kind for kind in RETURNED}, name, described)
    return "\n\n".join(parts)


def python_pages() -> Iterator[tuple[str, str]]:
    """Each module's name and page. The order decides which one describes an object they share."""
    described: Described = {}
    modules = [module for module in public_modules() if "._" not in module.__name__]
    for module in sorted(modules, key=lambda m: (m is not upslope.ops, m is acl, m.__name__)):
        yield module.__name__, module_page(module, described)
