"""Tells whether one public surface keeps all that another promised.

A surface is a list of entries. Each is one line of text: a name, its parameters if it can be
called, and facts about it that programs may rely on. An overloaded function has several entries.

    upslope.nn.Softplus(beta=1); is upslope.nn.Module
    upslope::Tensor::dim(int64_t axis); returns Dim; const
    upslope::DType::uint8; value 1
    atc --model

Parameters are written as in Python, with `/`, `*`, `*args` and `**kwargs`. In C and C++ a
parameter's name includes its type.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Entry:
    name: str
    parameters: tuple[str, ...] | None = None
    facts: tuple[str, ...] = ()

    def __str__(self) -> str:
        call = "" if self.parameters is None else f"({', '.join(self.parameters)})"
        return "; ".join([self.name + call, *self.facts])

    @staticmethod
    def parse(line: str) -> "Entry":
        head, *facts = line.split("; ")
        call = re.fullmatch(r"(.*?operator\(\)|[^(]*)\((.*)\)", head)
        if call is None:
            return Entry(head, None, tuple(facts))
        return Entry(call[1], tuple(split_at_commas(call[2])), tuple(facts))


@dataclass
class Declaration:
    entry: Entry
    is_described: bool


def split_at_commas(text: str) -> list[str]:
    """Splits a list of parameters, but not inside brackets or strings."""
    parts, depth = [""], 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|<<|.""", text):
        depth += (token in "([{<") - (token in ")]}>")
        if token == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]


@dataclass
class Signature:
    positional: list[str] = field(default_factory=list)
    keywords: set[str] = field(default_factory=set)  # those that can be passed by name
    defaults: dict[str, str] = field(default_factory=dict)
    variadic: set[str] = field(default_factory=set)  # "*" for *args, and "**" for **kwargs

    @staticmethod
    def of(parameters: Iterable[str]) -> "Signature":
        signature, is_positional = Signature(), True
        for parameter in parameters:
            name, has_default, default = parameter.partition("=")
            if name == "/":
                signature.keywords.clear()
            elif name.startswith("*"):
                is_positional = False
                if name != "*":
                    signature.variadic.add("**" if name.startswith("**") else "*")
            else:
                signature.positional += [name] if is_positional else []
                signature.keywords.add(name)
                signature.defaults |= {name: default} if has_default else {}
        return signature

    def accepts_calls_of(self, old: "Signature") -> bool:
        """Whether each call that was valid is still valid, and binds the same values."""
        if len(self.positional) < len(old.positional) or not self.variadic >= old.variadic:
            return False
        if "*" in old.variadic and len(self.positional) > len(old.positional):
            return False  # the new parameter would take the first of the *args
        # What each old parameter is called now. Only a positional-only one may have a new name.
        current = {name: name for name in old.keywords}
        current |= dict(zip(old.positional, self.positional, strict=False))
        added = {*self.positional, *self.keywords} - set(current.values())
        return (
            all(current[name] == name and name in self.keywords for name in old.keywords)
            and all(self.defaults.get(current[name]) == old.defaults[name] for name in old.defaults)
            and added <= set(self.defaults)
        )


def keeps(new: Entry, old: Entry) -> bool:
    """Whether a program that relies on `old` works with `new`, whatever their names."""
    if not set(new.facts) >= set(old.facts):
        return False
    if old.parameters is None:
        return True
    return new.parameters is not None and Signature.of(new.parameters).accepts_calls_of(
        Signature.of(old.parameters)
    )


@dataclass
class Comparison:
    breaks: list[str]  # a message for each recorded entry that no current one keeps
    additions: list[Entry]  # new names, and compatible new forms of recorded ones


def compare(recorded: Sequence[Entry], current: Sequence[Entry]) -> Comparison:
    by_name = defaultdict(list)
    for entry in current:
        by_name[entry.name].append(entry)

    def candidates(name: str) -> list[Entry]:
        """A Python method may have moved to a base class."""
        owner, _, member = name.rpartition(".")
        facts = (fact for entry in by_name[owner] for fact in entry.facts)
        bases = (fact.removeprefix("is ") for fact in facts if fact.startswith("is "))
        return by_name[name] or [entry for base in bases for entry in by_name[f"{base}.{member}"]]

    breaks, additions = [], set(current) - set(recorded)
    for old in recorded:
        found = candidates(old.name)
        if not found:
            breaks.append(f"removed: {old}")
        elif not any(keeps(new, old) for new in found):
            breaks.append(f"changed: {old}" + "".join(f"\n     to: {new}" for new in found))
            additions -= set(found)
    return Comparison(breaks, sorted(additions, key=str))
