"""Finding, reading and writing skills."""

from typing import Literal

from pydantic import Field

from controller.agent.tools.memory import report
from controller.agent.tools.replacing import replace_text
from controller.agent.tools.tool import Bench, Outcome, Tool
from controller.errors import Invalid, NotFound
from controller.library.catalog import CATEGORY_FILE, SKILL_FILE
from controller.library.gate import Files
from controller.library.revision import File, Revision

MAX_LISTED = 50


class SkillsList(Tool):
    """List skills. query keeps those whose name or description has all of its words."""

    tool = "skills_list"

    query: str | None = None
    category: str | None = None

    @property
    def repeatable(self) -> bool:
        return True

    def run(self, bench: Bench) -> Outcome:
        words = (self.query or "").casefold().split()
        with bench.resources.library.reading(bench.actor) as catalog:
            found = [
                skill
                for skill in catalog.usable_skills()
                if all(word in f"{skill.name} {skill.description}".casefold() for word in words)
                and (not self.category or self.category == skill.category)
            ]
        listed = found[:MAX_LISTED]
        lines = [f"{skill.name} ({skill.scope}): {skill.description}" for skill in listed]
        if len(found) > MAX_LISTED:
            lines.append(f"[{len(found) - MAX_LISTED} more: narrow the query]")
        return Outcome("\n".join(lines) or "No skills found.", shows=tuple(skill.digest for skill in listed))


class SkillView(Tool):
    """Load a skill's instructions, or with file_path one of its other files."""

    tool = "skill_view"

    name: str
    file_path: str | None = None
    offset: int | None = Field(None, ge=0)

    @property
    def repeatable(self) -> bool:
        return True

    def run(self, bench: Bench) -> Outcome:
        with bench.resources.library.reading(bench.actor) as catalog:
            _, revision = catalog.open(self.name)
        whole, end = _text_of(revision, self.file_path or SKILL_FILE), (self.offset or 0) + bench.max_chars
        text = whole[self.offset : end] + f"\n[more follows: read on with offset={end}]" * (end < len(whole))
        if not self.file_path and (others := sorted(revision.files.keys() - {SKILL_FILE, CATEGORY_FILE})):
            text += f"\n[other files: {', '.join(others)}]"
        return Outcome(text, shows=(revision.digest,), loaded=revision.digest)


class SkillManage(Tool):
    """Save or mend a skill. create and edit take content, a whole SKILL.md: YAML frontmatter with name
    and description, then the steps. patch swaps old_string for new_string, in SKILL.md or file_path.
    write_file and remove_file are for other files, such as scripts/run.sh."""

    tool = "skill_manage"

    action: Literal["create", "patch", "edit", "delete", "write_file", "remove_file"]
    name: str
    content: str | None = None
    category: str | None = None
    old_string: str | None = None
    new_string: str | None = None
    file_path: str | None = None
    file_content: str | None = None

    def run(self, bench: Bench) -> Outcome:
        gate = bench.resources.gate
        if self.action == "delete":
            gate.delete_skill(bench.author, self.name)
            return Outcome(f"Deleted the skill {self.name}.")
        if self.action == "create":
            written = gate.create_skill(bench.author, self.name, self._change(Revision({})))
        else:
            written = gate.change_skill(bench.author, self.name, self._change)
        return report(written, f"the skill {self.name}")

    def _change(self, old: Revision) -> Files:
        files = dict(old.files)
        if self.category:
            files[CATEGORY_FILE] = File(self.category.encode())
        match self.action:
            case "create" | "edit":
                files[SKILL_FILE] = File(self.required("content").encode())
            case "patch":
                path = self.file_path or SKILL_FILE
                text = replace_text(
                    _text_of(old, path), self.required("old_string"), self.required("new_string")
                )
                files[path] = File(text.encode(), files[path].executable)
            case "write_file":
                content = self.required("file_content")
                files[self.required("file_path")] = File(content.encode(), content.startswith("#!"))
            case _:
                _file_of(old, self.required("file_path"))
                del files[self.required("file_path")]
        return files


def _file_of(revision: Revision, path: str) -> File:
    if path not in revision.files:
        raise NotFound(f"The skill has no file {path[:80]!r}. It has: {', '.join(sorted(revision.files))}.")
    return revision.files[path]


def _text_of(revision: Revision, path: str) -> str:
    if (text := _file_of(revision, path).text()) is None:
        raise Invalid(f"{path} is not a text file.")
    return text
