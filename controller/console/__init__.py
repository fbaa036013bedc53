"""The web console: pages rendered on the server, over the same functions as the API.

Text is escaped unless it is marked as markup, no page runs a script of its own, and nothing is loaded
from elsewhere.
"""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from controller.console import admin, chat, member, notifications, review, sessions, signin, tokens, workspace
from controller.console.pages import no_such_page


def add_console(app: FastAPI) -> None:
    app.mount("/static", StaticFiles(packages=[(__name__, "static")]))
    for pages in (signin, sessions, chat, workspace, member, tokens, notifications, review, admin):
        app.include_router(pages.router, include_in_schema=False)
    for status in (404, 405):
        app.add_exception_handler(status, no_such_page)
