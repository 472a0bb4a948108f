"""The scripts that list the public names, and that tell an addition from a break."""

import inspect
import itertools
import random
from types import SimpleNamespace

import pytest

from compatibility import Entry, compare, keeps
from list_public_names import UNRELEASED, entries_in, update
from public_headers import declarations_in
from public_python import has_description, overloads_of


def entries_of(header):
    return [found.entry for found in declarations_in(header)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("f(a)", "f(a)\ng"),
        ("f(a)", "f(a, b=1)"),
        ("f(a)", "f(a=1)"),
        ("f(a)", "f(a, *, b=1, **more)"),
        ("f(a)", "f(a)\nf(a, b)"),
        ("f(a, /)", "f(b)"),
        ("f(*, a=1, b=2)", "f(c=None, b=2, *, a=1)"),
        ("f(*args)", "f(*values, a=1)"),
        ("C.x; property", "C.x; property; writable"),
        ("C; is B\nC.f(a)", "C; is B\nB.f(a)"),
    ],
)
def test_a_compatible_change_is_an_addition(old, new):
    result = compare(entries_in(old), entries_in(new))
    assert result.breaks == []
    assert [*map(str, result.additions)] == [new.splitlines()[-1]]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("f(a)", "f"),
        ("f(a)", "f(b)"),
        ("f(a)", "f(a, b)"),
        ("f(a)", "f(a, /)"),
        ("f(a)", "f(*, a)"),
        ("f(a, b)", "f(b, a)"),
        ("f(a, b=1)", "f(a)"),
        ("f(a, b=1)", "f(a, b)"),
        ("f(a, b=1)", "f(a, b=2)"),
        ("f(a, b=1)", "f(a, c=0, b=1)"),
        ("f(a=(1, 2))", "f(a=(1, 3))"),
        ("f(*, a=1)", "f(**more)"),
        ("f(*args)", "f(a=1, *args)"),
        ("f(**more)", "f()"),
        ("f(a)\nf(a, b)", "f(a)"),
        ("E.x; value 1", "E.x; value 2"),
        ("C; is B", "C"),
    ],
)
def test_an_incompatible_change_is_a_break(old, new):
    result = compare(entries_in(old), entries_in(new))
    assert [message.split(":")[0] for message in result.breaks] == ["changed"]
    assert result.additions == []


def test_a_rename_is_a_removal():
    assert compare(entries_in("f(a)"), entries_in("g(a)")).breaks == ["removed: f(a)"]


def test_a_signature_is_kept_exactly_if_python_binds_each_old_call_as_before():
    def bindings(parameters):
        signature = inspect.signature(eval(f"lambda {', '.join(parameters)}: None"))
        keywords = [c for count in range(4) for c in itertools.combinations("abc", count)]
        found = {}
        for count, names in itertools.product(range(4), keywords):
            try:
                bound = signature.bind(*range(count), **{name: name for name in names})
            except TypeError:
                continue
            bound.apply_defaults()
            found[count, names] = bound.arguments
        return found

    rng, forms = random.Random(0), {}
    while len(forms) < 80:
        names = rng.sample(["a", "b", "c", "*"], rng.randint(0, 4))
        parameters = tuple(n if n == "*" else n + rng.choice(["", "=8", "=9"]) for n in names)
        try:
            forms[parameters] = bindings(parameters)
        except SyntaxError:
            continue
    for (old, before), (new, after) in itertools.product(forms.items(), repeat=2):
        works = all(c in after and before[c].items() <= after[c].items() for c in before)
        assert keeps(Entry("f", new), Entry("f", old)) == works, (old, new)


def test_recording_adds_lines_and_cannot_hide_a_break(tmp_path):
    record = tmp_path / "names.txt"
    record.write_text("f(a=1)\n" + UNRELEASED)
    update(record, entries_in("f(a=1, b=2)\ng"), writes=True)
    recorded = f"f(a=1)\n{UNRELEASED}f(a=1, b=2)\ng\n"
    assert record.read_text() == recorded
    with pytest.raises(SystemExit, match=r"changed: f\(a=1\)"):
        update(record, entries_in("f(a=0, b=2)\ng\nh"), writes=True)
    assert record.read_text() == recorded
    record.write_text("")  # as a shell does on `> names.txt`
    with pytest.raises(SystemExit, match="restore it"):
        update(record, entries_in("g"), writes=True)


def test_a_function_has_one_entry_in_python_and_as_a_binding():
    def scale(input, factor=2.0, *, mode="mean"): ...

    scale.__module__ = "upslope"
    text = r"def scale(input: Tensor | float, factor: int = \0, *, mode: str = \1) -> Tensor"
    binding = SimpleNamespace(__nb_signature__=[(text, None, (2, "mean"))])
    expected = [("input", "factor=2", "*", "mode='mean'")]
    assert overloads_of(scale, is_method=False) == expected
    assert overloads_of(binding, is_method=False) == expected


def test_a_signature_is_no_description():
    signature = "f(x: int) -> int"
    assert not has_description(SimpleNamespace(__doc__=signature))
    assert has_description(SimpleNamespace(__doc__=f"{signature}\n\nDoubles it."))


HEADER = """
/// The file.
#pragma once
#define LIMIT 4  ///< A macro.
namespace lib {
struct Hidden;
/// An enum.
enum class Kind : uint8_t { a, b = 5, c };
struct Options {
  /// A field.
  int size = 1;
  std::vector<int> steps = {1, 2};
  std::vector<int> pads{0};
};
/// A class.
class Box {
 public:
  explicit Box(int n) : n_(n) { if (n) { n_ = '}'; } }
  /// A method.
  template <typename T>
    requires(sizeof(T) <= 8)
  static constexpr T get(const std::map<int, T>& from, Options options = {}) { return {}; }
  int get() const;

  // Internal to Upslope.
  void secret();

 private:
  int n_;
};
namespace detail { void helper(); }
// An ordinary comment.
void run(void (*callback)(int), const char* text = "a, b");
}  // namespace lib
"""


def test_a_header_is_read_with_its_values_defaults_and_descriptions():
    assert {str(found.entry): found.is_described for found in declarations_in(HEADER)} == {
        "LIMIT; value 4": True,
        "lib::Kind; is uint8_t": True,
        "lib::Kind::a; value 0": True,
        "lib::Kind::b; value 5": True,
        "lib::Kind::c; value 6": True,
        "lib::Options": False,
        "lib::Options::size; type int; position 0; default 1": True,
        "lib::Options::steps; type std::vector<int>; position 1; default {1, 2}": False,
        "lib::Options::pads; type std::vector<int>; position 2; default {0}": False,
        "lib::Box": True,
        "lib::Box::Box(int n)": False,
        "lib::Box::get(std::map<int, T> from, Options options={}); returns T; constexpr; static": (
            True
        ),
        "lib::Box::get(); returns int; const": True,
        'lib::run(void (*callback)(int), const char* text="a, b"); returns void': False,
    }
    assert all(Entry.parse(str(entry)) == entry for entry in entries_of(HEADER))


@pytest.mark.parametrize(
    ("old", "new", "is_break"),
    [
        ("{ a, b = 5, c }", "{ a, b = 5, c, d }", False),
        ("{ a, b = 5, c }", "{ z, a, b = 5, c }", True),
        ("pads{0};", "pads{0}; bool last;", False),
        ("int size = 1;", "bool first; int size = 1;", True),
        ("int size = 1;", "int size = 2;", True),
        ("const std::map<int, T>& from", "std::map<int, T> from", False),
        ("int get() const", "inline int get(int at = 0) const", False),
        ("int get() const", "int get()", True),
        ("int get() const", "long get() const", True),
        ("explicit Box", "Box", False),
        ("static constexpr", "static", True),
        ("LIMIT 4", "LIMIT 5", True),
        ("void secret();", "", False),
    ],
)
def test_a_change_to_a_header(old, new, is_break):
    assert old in HEADER
    changed = entries_of(HEADER.replace(old, new))
    assert bool(compare(entries_of(HEADER), changed).breaks) == is_break
