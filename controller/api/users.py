from fastapi import APIRouter
from pydantic import Field

from controller.accounts import Role, User
from controller.api.parameters import Body, Caller, Paged, TheService
from controller.database import Page

router = APIRouter(tags=["users"])


class NewUser(Body):
    name: str = Field(max_length=1000)
    role: Role = "member"


class UserWithToken(User):
    token: str
    token_issued_by: str = "admin"


@router.get("/me")
async def whoami(actor: Caller) -> User:
    return User(id=actor.id, name=actor.name, role=actor.role)


@router.post("/users", status_code=201)
def create_user(service: TheService, actor: Caller, body: NewUser) -> UserWithToken:
    user, token = service.accounts.create(actor, body.name, body.role)
    return UserWithToken(**user.model_dump(), token=token)


@router.get("/users")
def list_users(service: TheService, actor: Caller, paging: Paged) -> Page[User]:
    return service.accounts.page(actor, paging)
