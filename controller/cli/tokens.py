import typer

app = typer.Typer(name="tokens")
