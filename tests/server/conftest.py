import socket

import pytest
from browsers import PHONE, Tab, firefox
from helpers import CORPORA
from playwright.sync_api import expect, sync_playwright
from programs import program
from services import client_for, examples, running, served, wait_for_socket

import textknn


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with textknn.Index(tmp_path_factory.mktemp("http") / "spam.db") as index:
        index.add_documents(textknn.read(CORPORA / "spam"))
        yield index


@pytest.fixture(scope="module")
def server(index):
    with served(index, max_body="1MB") as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with client_for(server.url) as client:
        yield client


@pytest.fixture(scope="module")
def behind_nginx(index, tmp_path_factory):
    """The address of a real nginx: the docs' recipe at /textknn/, and other settings beside it."""
    nginx, folder = program("nginx"), tmp_path_factory.mktemp("nginx")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    with served(index, port=0, socket=folder / "service") as server:
        target = f"proxy_pass {server.url}/;"
        temporary = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off;
                {" ".join(f"{name}_temp_path {name};" for name in temporary)}
                server {{
                    listen {address};
                    listen unix:{folder}/ready;
                    {examples("http.md", "nginx").replace("http://127.0.0.1:8000", server.url)}
                    location /bare/ {{ {target} }}
                    location /keeps-host/ {{ {target} proxy_set_header Host $http_host; }}
                    location /socket/ {{ proxy_pass http://unix:{folder}/service:/; }}
                    location /invisible/ {{ {target} proxy_http_version 1.1; }}
                }}
            }}
        """)
        with running([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
            wait_for_socket(folder / "ready", process)
            yield f"http://{address}"


@pytest.fixture(scope="module")
def chromium():
    path = program("chromium", "chromium-browser")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def page(chromium):
    """A page of phone size, which must raise no error and load nothing from another address."""
    with chromium.new_context(viewport=PHONE) as context:
        page, requested, errors = context.new_page(), [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "console", lambda note: "Content Security" in note.text and errors.append(note.text)
        )
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert not errors
    assert len({url.split("/")[2] for url in requested}) == 1


@pytest.fixture(scope="module")
def firefox_tab(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture(params=["chromium", "firefox"])
def tab(request):
    if request.param == "chromium":
        return Tab.of(request.getfixturevalue("page"))
    return request.getfixturevalue("firefox_tab")
