"""Flagfall's page on Dask's dashboard, and loading that dashboard only when it is first asked for."""

import asyncio
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pkgutil import resolve_name

from distributed import Client, Scheduler
from tornado.web import RequestHandler

from flagfall import __version__
from flagfall.engine.monitoring.cluster_jobs import ClusterJobs
from flagfall.errors import UserError

PAGE = "flagfall"
REPORT_PAGE = "flagfall-report"
# By name, because they lie in a higher layer, and their imports are slow.
DRAW_PAGE = "flagfall.report.job_status:status_page"
READ_REPORT = "flagfall.report.job_result:read_report"

Route = tuple[str, type[RequestHandler], dict[str, object]]


def request_page(client: Client) -> None:
    """Add Flagfall's page to the dashboard of the cluster of `client`, if its scheduler has this Flagfall."""
    module = __name__
    version = __version__

    # A nested function is pickled as code and not by name, so it runs even on a scheduler that lacks Flagfall.
    def add_if_installed(dask_scheduler):  # type: ignore[no-untyped-def]
        if find_spec("flagfall") and import_module("flagfall").__version__ == version:
            import_module(module).add_page(dask_scheduler)

    with suppress(Exception):  # a scheduler may refuse to run functions, and the job does not need the page
        client.run_on_scheduler(add_if_installed)


def add_page(scheduler: Scheduler, has_token: bool = False) -> None:
    """Add Flagfall's page to the dashboard of `scheduler`, in whose process this runs, unless it is there.

    Reports show the user's data, so they are served only if the dashboard `has_token`.
    """
    if PAGE in scheduler.extensions:
        return
    scheduler.extensions[PAGE] = __name__
    any_folder = "(?:/.*)?"  # the navigation's links are relative
    report_page = REPORT_PAGE if has_token else ""
    arguments = {"scheduler": scheduler, "report_page": report_page}
    pages: list[Route] = [(f"{any_folder}/{PAGE}", _JobsPage, arguments)]
    if has_token:
        pages.append((f"{any_folder}/{REPORT_PAGE}", _ReportPage, {"scheduler": scheduler}))
    scheduler.http_application.add_handlers(".*", pages)
    _link_from_navigation(scheduler)


class _JobsPage(RequestHandler):
    def initialize(self, scheduler: Scheduler, report_page: str) -> None:
        self._jobs = ClusterJobs(scheduler)
        self._report_page = report_page

    async def get(self) -> None:
        jobs = self._jobs.statuses()
        # In a thread, so that the scheduler goes on handing out tasks.
        self.write(await asyncio.to_thread(lambda: resolve_name(DRAW_PAGE)(jobs, self._report_page)))


class _ReportPage(RequestHandler):
    """Serves a finished job's report. The request names a job and never a file."""

    def initialize(self, scheduler: Scheduler) -> None:
        self._jobs = ClusterJobs(scheduler)

    async def get(self) -> None:
        job = self._jobs.status(self.get_query_argument("job", "", strip=False))
        if not (job and job.report_sha256):
            self._refuse("This cluster has no such job, or the job has no report.")
            return
        try:
            report = await asyncio.to_thread(lambda: resolve_name(READ_REPORT)(job))
        except UserError as error:
            self._refuse(str(error))
            return
        self.set_header("Content-Security-Policy", "sandbox")  # it needs no script, and none of the cookies
        self.write(report)

    def _refuse(self, reason: str) -> None:
        self.set_status(404)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.write(f"{reason}\n")


class _LoadDashboard(RequestHandler):
    """Answers the first request by loading Dask's dashboard, which takes half a second that most runs can save."""

    def initialize(self, dask_server: Scheduler) -> None:
        self._scheduler = dask_server

    def get(self) -> None:
        from distributed.dashboard.scheduler import connect  # loads bokeh

        application = self._scheduler.http_application
        router = application.wildcard_router
        router.rules = [rule for rule in router.rules if rule.target is not _LoadDashboard]
        connect(application, self._scheduler.http_server, self._scheduler, prefix="")
        _link_from_navigation(self._scheduler)
        # With two leading slashes, the browser would take the path for another host.
        relative_path = (self.request.uri or "").lstrip("/\\")
        self.redirect(f"/{relative_path}")


def _link_from_navigation(scheduler: Scheduler) -> None:
    """Dask has no public way to do this. If its internals change, only the link is lost."""
    with suppress(AttributeError, LookupError):
        for bokeh_server in scheduler.http_application.applications:
            status_page = bokeh_server._applications["/status"].application.handlers[0]
            template_variables = status_page._func.args[1]
            pages = template_variables["pages"]
            if PAGE not in pages:
                pages.insert(1, PAGE)


# The scheduler reads this through its `http.routes` setting. Being last, the route gets what no other takes.
routes: list[Route] = [(r"/.*", _LoadDashboard, {})]
