"""What MkDocs adds to docs/: MathML, each command's help, the notebooks and the changelog."""

import contextlib
import io
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]


def on_files(files, config):
    for path in [*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("CHANGELOG.md")]:
        files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=path))


def on_page_markdown(markdown, page, **_):
    # The site's root is both the repository's and docs/.
    markdown = re.sub(r"\.\./(?=notebooks/|CHANGELOG\.md)|(?<=\]\()docs/", "", markdown)
    markdown = re.sub(r"^```math\n(.*?)^```", _mathml, markdown, flags=re.MULTILINE | re.DOTALL)
    return markdown + _help() if page.file.src_uri == "commands.md" else markdown


def _mathml(fence):
    """A code host draws these fences itself. Browsers draw MathML, with no script or network."""
    return f'<div class="equation">{convert(fence[1], display="block")}</div>'


def _help():
    from jaxsep.cli.main import COMMANDS, make_parser

    text = io.StringIO()
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2]
        text.write(f"\n## jaxsep {name}\n\n```text\n")
        with contextlib.redirect_stdout(text), contextlib.suppress(SystemExit):
            make_parser().parse_args([name, "--help"])
        text.write("```\n")
    return text.getvalue()
