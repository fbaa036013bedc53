from controller.console.pages import new_router

router = new_router()
