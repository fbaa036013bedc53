import typer

app = typer.Typer(name="notifications")
