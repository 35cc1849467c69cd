"""Load Dask's dashboard when it is first asked for: importing it takes half a second."""

from distributed import Scheduler
from tornado.web import RequestHandler


class LoadDashboard(RequestHandler):
    def initialize(self, dask_server: Scheduler) -> None:
        self.scheduler = dask_server

    def get(self) -> None:
        from distributed.dashboard.scheduler import connect

        application = self.scheduler.http_application
        router = application.wildcard_router
        router.rules = [rule for rule in router.rules if rule.target is not LoadDashboard]
        connect(application, self.scheduler.http_server, self.scheduler, prefix="")
        self.redirect("/" + (self.request.uri or "").lstrip("/\\"))


# Read by the scheduler, through its `http.routes` setting. Being last, this gets what no other takes.
routes: list[tuple[str, type[RequestHandler], dict[str, object]]] = [(r"/.*", LoadDashboard, {})]
