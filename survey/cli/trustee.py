"""`survey trustee`, which writes a blank trustee's file."""

from pathlib import Path

import click

from survey.errors import SurveyError


@click.command("trustee")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def write_trustee_file(file: Path) -> None:
    """Write a blank trustee's file, such as trustee.html.

    The trustee opens FILE in a browser, where it makes their key.
    """
    from survey.web.trustee.trustee_file import render_trustee_file

    if file.suffix.lower() not in (".html", ".htm"):
        raise SurveyError(f"FILE must end in .html, or a browser won't run it: {file}")
    content = render_trustee_file()
    try:
        with file.open("xb") as output:
            output.write(content)
    except FileExistsError:
        raise SurveyError(
            f"{file} already exists, and may hold a trustee's key. Choose another name."
        ) from None
    click.echo(f"Wrote {file}. The trustee opens it in a browser to make their key.")


COMMANDS = [write_trustee_file]
