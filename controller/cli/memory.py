import typer

from controller.cli.output import AsJson, say_listing
from controller.client import connect

app = typer.Typer(name="memory", help="What your agent remembers.")


@app.command("list")
def list_memory(as_json: AsJson = False) -> None:
    """List your agent's notes, and its profile of you."""
    with connect() as client:
        entries = client.items("/memory")
    say_listing(entries, as_json, "Your agent remembers nothing yet.", "target", "scope", "content")
