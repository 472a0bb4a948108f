"""Lists the public declarations of a C or C++ header, and whether each has a description.

It reads the plain style of Upslope's own headers, not all of C++. An entry has a qualified name and
no file name, so a declaration can move between headers. Private and protected members, namespace
`detail`, and the members after the comment "Internal to Upslope" are not public.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from compatibility import Declaration, Entry, split_at_commas

TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|^[ ]*\#(?:\\\n|[^\n])*?(?=/[/*]|$)|"(?:\\.|[^"\\])*"|'.'|\w+|::|\s+|.""",
    re.DOTALL | re.MULTILINE,
)
# A program may stop compiling if one of these is dropped.
PROMISES = ("const", "constexpr", "noexcept", "static", "virtual")
SPECIFIERS = r"\b(constexpr|explicit|friend|inline|static|virtual)\b|\[\[.*?\]\]"


@dataclass
class Scope:
    kind: str  # "namespace", "extern", "class", "struct" or "enum"
    name: str
    is_public: bool
    count: int = 0  # the position of the next field, or the value of the next enumerator


def normalized(text: str) -> str:
    return re.sub(r"(?<=[(<{]) | (?=[)>}])", "", " ".join(text.split()))


def without_template(text: str) -> str:
    """Drops a leading `template <...>`, and its `requires` clause."""
    return re.sub(r"^template <.*?> (requires( ?\(([^()]|\(.*?\))*\)| \S+) )?", "", text)


def split_call(text: str) -> tuple[str, str, str] | None:
    """A function's text before, inside and after its parentheses. None for anything else."""
    start = re.match(r"([^(=]*operator(?:\(\)|[^(]+)|[^(=]*)\((?!\*)", text)
    if start is None:
        return None
    depth = 0
    for end in range(start.end() - 1, len(text)):
        depth += (text[end] == "(") - (text[end] == ")")
        if depth == 0:
            break
    return start[1], text[start.end() : end], text[end + 1 :].split(" : ")[0]


def parameter_of(text: str) -> str:
    """A caller cannot tell `const T&` from `T`."""
    return re.sub(r"^const ([^=]*)& ", r"\1 ", text).replace(" = ", "=", 1)


def split_variable(text: str) -> tuple[str, str]:
    """The name and the type in `int64_t dims[4]` or `void (*run)(int)`."""
    found = re.search(r"(?<=\(\*)\w+|\w+(?=(\[.*\])?$)", text)
    assert found is not None, f"cannot read the declaration: {text}"
    return found[0], (text[: found.start()].rstrip() + text[found.end() :])


class Reader:
    def __init__(self, header: str) -> None:
        self.declarations: list[Declaration] = []
        self._tokens: Iterator[str] = iter(TOKEN.findall(header))
        self._scopes = [Scope("extern", "", True)]
        self._has_comment = False  # a doc comment precedes the next declaration
        self._is_in_group = False  # between Doxygen's @{ and @}, which share one comment
        self._read()

    def _read(self) -> None:
        text, trailing = "", False
        for token in self._tokens:
            scope, words = self._scopes[-1], normalized(text)
            is_outermost = text.count("(") == text.count(")")
            if token.startswith(("//", "/*")):
                self._read_comment(token)
            elif token.lstrip().startswith("#"):
                self._read_directive(token)
            elif token == ":" and words in ("public", "protected", "private"):
                scope.is_public, text = words == "public", ""
            elif token == "{" and is_outermost:
                text = self._open_brace(words)
            elif scope.kind == "enum" and token in ",}" and is_outermost:
                self._add_enumerator(words)
                text = ""
            elif token == ";":
                if words and not trailing:
                    self._add_statement(without_template(words))
                text, trailing = "", False
            elif token != "}" or not is_outermost:
                text += token
            if token == "}" and is_outermost:
                # In `typedef struct Name {...} Name;` the second name adds nothing.
                trailing = self._scopes.pop().kind in ("class", "struct", "enum")
        assert not text.strip(), f"cannot read the declaration: {text}"

    def _read_comment(self, comment: str) -> None:
        if comment.startswith("// Internal to Upslope"):
            self._scopes[-1].is_public = False
        elif comment.startswith(("///<", "/**<")):
            if self.declarations:
                self.declarations[-1].is_described = True
        elif "@{" in comment or "@}" in comment:
            self._is_in_group, self._has_comment = "@{" in comment, False
        elif comment.startswith(("///", "/**")):
            self._has_comment = True

    def _read_directive(self, line: str) -> None:
        macro = re.fullmatch(r"#define (\w+)(?:\((.*?)\))? ?(.*)", normalized(line))
        if macro and not macro[1].endswith("_H"):  # not an include guard
            has_fixed_value = macro[2] is None and macro[3] and not macro[1].endswith("_VERSION")
            parameters = None if macro[2] is None else split_at_commas(macro[2])
            self._add(macro[1], parameters, [f"value {macro[3]}"] if has_fixed_value else [])
        self._has_comment = False  # a comment above `#pragma once` describes the file

    def _open_brace(self, words: str) -> str:
        """Enters a scope, or skips a function's body. Returns what is left of the statement."""
        words = without_template(words)
        opened = re.match(
            r"(?:typedef )?(namespace|extern|class|struct|enum)\b(?: class)? ?", words
        )
        if opened is None:
            content, depth = "{", 1
            while depth > 0:
                content += (token := next(self._tokens))
                depth += (token == "{") - (token == "}")
            if split_call(words) is None:
                assert "(" not in words.partition(" = ")[0], f"cannot read the declaration: {words}"
                # An initializer. `Ints stride{1}` says the same as `Ints stride = {1}`.
                return f"{words} {content}" if " =" in words else f"{words} = {content}"
            self._add_statement(words)
            return ""
        kind, (name, _, base) = opened[1], words[opened.end() :].partition(" : ")
        if kind in ("class", "struct", "enum") and name:
            self._add(name, None, [f"is {base.removeprefix('public ')}"] if base else [])
        is_unnamed = kind == "extern" or (kind == "enum" and "enum class" not in words)
        is_public = kind != "class" and "detail" not in name.split("::")
        self._scopes.append(Scope(kind, "" if is_unnamed else name, is_public))
        self._has_comment = False
        return ""

    def _add_enumerator(self, words: str) -> None:
        if words:
            scope, (name, _, value) = self._scopes[-1], words.partition(" = ")
            scope.count = int(value, 0) if value else scope.count
            self._has_comment = True  # the enum's own description covers its values
            self._add(name, None, [f"value {scope.count}"])
            scope.count += 1

    def _add_statement(self, words: str) -> None:
        scope = self._scopes[-1]
        declared, _, value = words.partition(" = ")
        if re.match(r"(friend )?(class|struct) \w+$|static_assert|.*= delete$|.*~\w+\(", words):
            self._has_comment = False  # nothing that a program can name
        elif words.startswith("using "):
            name = declared.removeprefix("using ")
            self._has_comment |= not value  # inherited constructors have their own descriptions
            self._add(name, None, [f"type {value}"] if value else [])
        elif call := split_call(words):
            self._add_function(*call)
        else:
            is_field = scope.kind in ("class", "struct") and not declared.startswith("static ")
            name, kind = split_variable(re.sub(f"{SPECIFIERS}|typedef", "", declared).strip())
            facts = [f"type {kind}", *([f"position {scope.count}"] if is_field else [])]
            facts += [f"{'default' if is_field else 'value'} {value}"] if value else []
            scope.count += is_field
            self._add(name, None, facts)

    def _add_function(self, before: str, inside: str, after: str) -> None:
        head = normalized(re.sub(SPECIFIERS, "", before))
        name = re.search(r"operator.*|\w+$", head)
        assert name is not None, f"cannot read the declaration: {before}({inside})"
        result = head[: name.start()].strip()
        said = {*re.findall(r"\w+", before)} - {"const"} | {*after.split()}
        facts = [f"returns {result}"] if result else [] if "explicit" in said else ["implicit"]
        parameters = [parameter_of(text) for text in split_at_commas(inside) if text != "void"]
        self._add(name[0], parameters, facts + [word for word in PROMISES if word in said])

    def _add(self, name: str, parameters: list[str] | None, facts: list[str]) -> None:
        is_described, self._has_comment = self._has_comment or self._is_in_group, False
        if not all(scope.is_public for scope in self._scopes):
            return
        qualified = "::".join([*(scope.name for scope in self._scopes if scope.name), name])
        # An overload shares the description of the declaration before it.
        is_described |= any(
            last.entry.name == qualified and last.is_described for last in self.declarations[-1:]
        )
        entry = Entry(qualified, None if parameters is None else tuple(parameters), tuple(facts))
        self.declarations.append(Declaration(entry, is_described))


def declarations_in(header: str) -> list[Declaration]:
    return Reader(header).declarations
