"""Tables, and the parts of a page that are generated."""

import re
from collections.abc import Callable, Iterable, Sequence

_GENERATED = re.compile(r"^(<!-- generated: (.+?) -->\n)((?s:.*?))^(<!-- end -->)$", re.M)


def table(heads: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> str:
    """The columns after the first `text_columns` hold numbers, and are set to the right."""
    rule = "|" + "---|" * text_columns + "--:|" * (len(heads) - text_columns)
    head, *body = (
        "|" + "".join(f" {cell} |" if cell else " |" for cell in row) for row in (heads, *rows)
    )
    return "\n".join([head, rule, *body])


def fill(page: str, generate: Callable[..., str]) -> str:
    """Puts generate(WORD...) between each `<!-- generated: WORD... -->` and its `<!-- end -->`."""
    if page.count("\n<!-- generated:") != len(_GENERATED.findall(page)):
        raise ValueError("a generated part has no <!-- end -->")
    return _GENERATED.sub(lambda part: f"{part[1]}{generate(*part[2].split())}\n\n{part[4]}", page)
