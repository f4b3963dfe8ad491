import re
import subprocess
import sys
import sysconfig
import zipfile

from tests.support.server import ROOT, wait_until
from tests.upgrade.environment import create_session


def test_built_wheel_serves_pages_and_runs_agents_outside_checkout(make_server, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "installed")
    # -S excludes the editable install, and therefore the checkout, from `sys.path`.
    path = [str(tmp_path / "installed"), sysconfig.get_path("purelib")]
    launch_script = f"import sys; sys.path[:0] = {path!r}; from config.cli import main; main()"
    server = make_server(cluster=False, command=[sys.executable, "-S", "-c", launch_script]).start("--demo")

    assets = re.findall(r'(?:href|src)="(/static/[^"]+)"', server.http.get(f"{server.url}/admin/login/").text)

    assert any("nightdesk" in asset for asset in assets)
    assert [asset for asset in assets if not server.http.get(server.url + asset).ok] == []
    session = create_session(server, username="admin", password=server.password)
    assert "The ten templates" in session.get(f"{server.url}/admin/manual/examples.md").text
    assert (
        session.get(f"{server.url}/admin/manual/images/templates.png").headers["Content-Type"] == "image/png"
    )
    assert wait_until(lambda: server.call_api("GET", "runs/?status=succeeded")["count"])
