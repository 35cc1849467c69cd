"""Flagfall's page on Dask's dashboard, and loading that dashboard only when it is first asked for."""

from contextlib import suppress
from pkgutil import resolve_name

from distributed import Scheduler
from tornado.web import RequestHandler

from flagfall.engine.monitoring.job_status import JOBS_KEY, newest_first

PAGE = "flagfall"


def add_page(renderer: str, dask_scheduler: Scheduler) -> None:
    """Add Flagfall's page to the dashboard, unless it is there. This runs on the scheduler.

    Args:
        renderer: The function that turns the jobs' states into HTML, as "module:name".
        dask_scheduler: The scheduler, which Dask fills in.
    """
    if PAGE in dask_scheduler.extensions:
        return
    dask_scheduler.extensions[PAGE] = renderer
    path_pattern = rf"(?:/.*)?/{PAGE}"  # the navigation's links are relative, so it may follow any folder
    route = (path_pattern, _JobsPage, {"scheduler": dask_scheduler, "renderer": renderer})
    dask_scheduler.http_application.add_handlers(".*", [route])
    _link_from_navigation(dask_scheduler)


class _JobsPage(RequestHandler):
    def initialize(self, scheduler: Scheduler, renderer: str) -> None:
        self._scheduler = scheduler
        self._renderer = renderer

    def get(self) -> None:
        states = newest_first(self._scheduler.get_metadata([JOBS_KEY], {}))
        render = resolve_name(self._renderer)
        self.write(render(states))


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
routes: list[tuple[str, type[RequestHandler], dict[str, object]]] = [(r"/.*", _LoadDashboard, {})]
