"""Flagfall's page on Dask's dashboard, and loading that dashboard only when it is first asked for."""

from contextlib import suppress
from pkgutil import resolve_name

from distributed import Scheduler
from tornado.web import RequestHandler

from flagfall.engine.monitoring.job_status import JOBS, listed

PAGE = "flagfall"


class LoadDashboard(RequestHandler):
    """Importing Dask's dashboard takes half a second, which most runs never need."""

    def initialize(self, dask_server: Scheduler) -> None:
        self.scheduler = dask_server

    def get(self) -> None:
        from distributed.dashboard.scheduler import connect

        application = self.scheduler.http_application
        router = application.wildcard_router
        router.rules = [rule for rule in router.rules if rule.target is not LoadDashboard]
        connect(application, self.scheduler.http_server, self.scheduler, prefix="")
        _link_from_navigation(self.scheduler)
        self.redirect("/" + (self.request.uri or "").lstrip("/\\"))


class JobsPage(RequestHandler):
    def initialize(self, scheduler: Scheduler, renderer: str) -> None:
        self.scheduler, self.renderer = scheduler, renderer

    def get(self) -> None:
        self.write(resolve_name(self.renderer)(listed(self.scheduler.get_metadata([JOBS], {}))))


def add_page(renderer: str, dask_scheduler: Scheduler) -> None:
    """Run on the scheduler. `renderer` names a function from the jobs' states to HTML."""
    if PAGE not in dask_scheduler.extensions:
        dask_scheduler.extensions[PAGE] = renderer
        route = (rf"(?:/.*)?/{PAGE}", JobsPage, {"scheduler": dask_scheduler, "renderer": renderer})
        dask_scheduler.http_application.add_handlers(".*", [route])
        _link_from_navigation(dask_scheduler)


def _link_from_navigation(scheduler: Scheduler) -> None:
    """Dask has no public way to do this. If its internals change, only the link is lost."""
    with suppress(AttributeError, LookupError):
        for bokeh in scheduler.http_application.applications:
            pages = bokeh._applications["/status"].application.handlers[0]._func.args[1]["pages"]
            pages[1:1] = [PAGE] * (PAGE not in pages)


# Read by the scheduler, through its `http.routes` setting. Being last, this gets what no other takes.
routes: list[tuple[str, type[RequestHandler], dict[str, object]]] = [(r"/.*", LoadDashboard, {})]
