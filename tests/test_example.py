import json
import os
import re
import sqlite3
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

import pytest
from django.core.exceptions import ValidationError
from django.core.files.base import ContentFile
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart
from PIL import ExifTags, Image

from example_project.board import photos, spreadsheets
from tests.support.processes import Process, is_alive
from tests.support.servers import free_port, wait_until

SAMPLE = Path(spreadsheets.__file__).with_name("static").joinpath("board", "listings.csv").read_text("utf-8")
LISTINGS = [
    ("Python developer", "Example Ltd", "Remote work, full time."),
    ("Designer", "Café Müller", 'Part time; a "small" team.\nOffice in Zürich.'),
    ("Data engineer", "Example Ltd", "Salary from €60000"),
]
HEADER = "title,company,description\n"
SEMICOLONS = """title;company;description
Python developer;Example Ltd;Remote work, full time.
Designer;Café Müller;"Part time; a ""small"" team.
Office in Zürich."
Data engineer;Example Ltd;Salary from €60000
"""
TABS = SEMICOLONS.replace(";", "\t").replace("time\t", "time;")


@pytest.fixture
def demo(tmp_path):
    started = []

    def start(*arguments):
        environment = os.environ | {"EXAMPLE_DATA": str(tmp_path)}
        started.append(Process(["manage.py", "demo", *arguments], environment, tmp_path / "demo"))
        return started[-1]

    yield start
    for process in started:
        process.kill()


class Visitor:
    def __init__(self, port):
        self.site = f"http://127.0.0.1:{port}"
        self.opener = build_opener(ProxyHandler({}), HTTPCookieProcessor())

    def get(self, path, data=None):
        request = Request(self.site + path, data, {"Content-Type": MULTIPART_CONTENT} if data else {})
        with self.opener.open(request, timeout=30) as response:
            return response.read().decode()

    def submit(self, path, **fields):
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', self.get(path))[1]
        return self.get(path, encode_multipart(BOUNDARY, {**fields, "csrfmiddlewaretoken": token}))

    def sign_up(self, name):
        self.submit("/sign-up/", username=name, email="a@example.com", password1="a phrase", password2="a phrase")

    def upload(self, content):
        return self.submit("/imports/", file=ContentFile(content, "listings.csv"), encoding="utf-8")

    def is_up(self):
        with suppress(OSError):
            return self.get("/")


def test_the_tour_shows_each_kind_of_outcome(demo):
    tour = demo()
    assert tour.wait(100) == 0, tour.stdout + tour.stderr
    outcomes = re.findall(r"worker \| \S+ \S+ (\w+) +\w{32}", tour.stdout)
    assert re.fullmatch("done done (retrying )+done failed done( done){7}( parked done){2}", " ".join(outcomes))
    for result in ("Desarrollador de Python", "Hello ada", "Hello grace", "Python-Entwickler"):
        assert result in tour.stdout
    assert re.findall(r"\w+_photo|discard_drafts", tour.stdout) == [
        "encode_photo",
        "optimise_photo",
        "store_photo",
        "discard_drafts",
    ]
    for result in ("WEBP of 1200 x 800", "100%: 2 of 3 imported, 1 failed", "Line 3: The company is empty"):
        assert result in tour.stdout
    assert "published. Steps: charge, moderated, publish. Payment: $49.00." in tour.stdout
    assert "refunded. Steps: charge, moderated, refund. Payment: $49.00, refunded." in tour.stdout


def test_the_served_site_runs_its_jobs_and_stops_cleanly(demo, tmp_path):
    port = free_port()
    server, visitor = demo("--serve", "--no-traffic", "--port", port), Visitor(port)
    wait_until(visitor.is_up, 60, interval=0.1)

    account = {"username": "ada", "password1": "a long phrase", "password2": "a long phrase"}
    assert "Enter a valid email address" in visitor.submit("/sign-up/", email="nonsense", **account)
    assert "Thanks" in visitor.submit("/sign-up/", email="ada@example.com", **account)

    listing = {"company": "Example", "description": "Remote work with <b>Rust</b>"}
    visitor.submit("/post/", title="Python developer", language="fr", **listing)
    wait_until(lambda: "Développeur Python" in visitor.get("/"), 30, interval=0.1)
    assert "Télétravail avec &lt;b&gt;Rust&lt;/b&gt;" in visitor.get("/")

    visitor.submit("/post/", title="Designer", language="de", **listing)
    server.wait_for_output(" failed ")
    password = re.search(r"password (\w+)", server.stdout)[1]
    visitor.submit("/admin/login/?next=/admin/", username="admin", password=password)
    assert "The German glossary is empty" in visitor.get("/admin/django_jobs/failedjob/")

    server.wait_for_output("send_welcome")
    [mail] = (tmp_path / "mail").iterdir()
    assert "To: ada@example.com" in mail.read_text()

    children = server.descendants()
    assert server.stop() == 0
    wait_until(lambda: not any(is_alive(child.pid) for child in children))


def test_the_served_site_has_traffic_for_the_dashboard(demo):
    port = free_port()
    server, visitor = demo("--serve", "--port", port), Visitor(port)
    wait_until(visitor.is_up, 60, interval=0.1)
    visitor.submit(
        "/admin/login/?next=/admin/", username="admin", password=re.search(r"password (\w+)", server.stdout)[1]
    )

    wait_until(lambda: "send_job_alert" in visitor.get("/admin/django_jobs/overview/"), 60, interval=0.5)

    assert "Morning digest" in visitor.get("/admin/django_jobs/schedule/")


def picture(kind="JPEG", mode="RGB", size=(2400, 1600), colour="red", **options):
    output = BytesIO()
    Image.new(mode, size, colour).save(output, kind, **options)
    return output.getvalue()


def test_the_served_site_publishes_photos_and_imports_each_row_once(demo, tmp_path):
    port = free_port()
    server, ada, grace = demo("--serve", "--no-traffic", "--port", port), Visitor(port), Visitor(port)
    wait_until(ada.is_up, 60, interval=0.1)

    def post(photo):
        fields = {"title": "Cook", "company": "Example", "description": "Soup", "language": "fr"}
        return ada.submit("/post/", photo=ContentFile(photo, "photo.jpg"), **fields)

    def query(statement, *values):
        with closing(sqlite3.connect(tmp_path / "db.sqlite3", timeout=30)) as database, database:
            return database.execute(statement, values).fetchall()

    assert "not a JPEG" in post(b"words")
    assert "not a JPEG" in post(picture("TIFF", size=(9, 9)))
    assert "larger than 10 MB" in post(picture() + bytes(11 * 2**20))
    assert "over 50 megapixels" in post(picture("PNG", "1", (8000, 8000), 0))
    post(picture())
    server.wait_for_output("discard_drafts")
    [stored] = (tmp_path / "photos").iterdir()
    assert f'src="/photos/{stored.name}"' in ada.get("/")
    assert Image.open(BytesIO(stored.read_bytes())).size == (1200, 800)
    assert not list((tmp_path / "drafts").iterdir())

    ada.sign_up("ada")
    assert "larger than 2 MB" in ada.upload(SAMPLE.encode() * 20_000)
    assert "Line 3: “Designer,Caf" in ada.upload(SAMPLE.encode("cp1252"))

    # This row's job is cut short after it has saved its listing, and so runs again.
    query(
        "CREATE TRIGGER fault BEFORE UPDATE ON board_importrow WHEN old.line = 2 BEGIN SELECT RAISE(FAIL, 'fault'); END"
    )
    ada.upload(f"{SAMPLE}<b>Tester</b>,,Remote\n{'x' * 121},Acme,Long\n".encode("utf-16"))
    server.wait_for_output(" retrying ")
    query("DROP TRIGGER fault")
    wait_until(lambda: json.loads(ada.get("/imports/1/progress/"))["finished"], 60, interval=0.1)
    counts = {"percent": 100, "finished": True, "total": 5, "imported": 3, "failed": 2}
    assert json.loads(ada.get("/imports/1/progress/")) == counts
    assert sorted(query("SELECT title, company, description FROM board_listing WHERE id > 1")) == sorted(LISTINGS)
    page = ada.get("/imports/1/")
    assert "<td>6</td><td>&lt;b&gt;Tester&lt;/b&gt;</td><td>The company is empty." in page
    assert "has 121 characters. Shorten it to 120." in page

    assert "<h1>Sign in" in grace.get("/imports/1/")
    grace.sign_up("grace")
    assert "/imports/1/" not in grace.get("/imports/")
    for path in ("/imports/1/", "/imports/1/progress/"):
        with pytest.raises(HTTPError, match="404"):
            grace.get(path)


def published(upload):
    return Image.open(BytesIO(photos.optimise(BytesIO(photos.encode(BytesIO(upload))))))


def test_a_photo_is_turned_upright_and_loses_its_metadata():
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Artist: "Ada"})
    image = published(picture(exif=exif))
    assert (image.format, image.size, dict(image.getexif())) == ("WEBP", (800, 1200), {})


@pytest.mark.parametrize(
    ("kind", "mode", "colour", "expected"),
    [
        ("JPEG", "CMYK", (0, 255, 255, 0), (255, 0, 0)),
        ("PNG", "RGBA", (255, 0, 0, 128), (255, 0, 0, 128)),
        ("PNG", "I;16", 32896, (128, 128, 128)),
        ("GIF", "P", "red", (255, 0, 0)),
    ],
)
def test_a_photo_keeps_its_colours(kind, mode, colour, expected):
    assert published(picture(kind, mode, (16, 16), colour)).getpixel((8, 8)) == pytest.approx(expected, abs=4)


SAVED = {
    "plain": SAMPLE.encode(),
    "BOM and CRLF": SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": SAMPLE.replace("\n", "\r").encode(),
    "semicolons": SEMICOLONS.encode(),
    "separator hint": f"sep=;\n{SEMICOLONS}".encode(),
    "Unicode text from Excel": TABS.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": f"\ufeff{TABS}".encode("utf-16-be"),
    "title row": f'Open positions, by title (24" print);;\n;;\n{SEMICOLONS}'.encode(),
    "blank rows": SAMPLE.replace("\nData", "\n\n,,\n  \nData").encode(),
    "odd header": SAMPLE.replace(HEADER, ' TITLE , "Company:",Description\xa0,,\n').encode(),
    "repeated header": SAMPLE.replace("\nData", f"\n\ufeff{HEADER}Data").encode(),
}


@pytest.mark.parametrize("variant", SAVED)
def test_a_file_gives_the_same_listings_however_it_was_saved(variant):
    rows = spreadsheets.read(SAVED[variant]).rows
    assert [(tuple(row.values.values()), row.problem) for row in rows] == [(listing, "") for listing in LISTINGS]


@pytest.mark.parametrize("saved_as", ["cp1252", "utf-8-sig"])
def test_a_chosen_encoding_is_used_unless_the_file_names_its_own(saved_as):
    assert [tuple(row.values.values()) for row in spreadsheets.read(SAMPLE.encode(saved_as), "cp1252").rows] == LISTINGS


def test_columns_go_by_name_and_rows_keep_their_lines():
    sheet = spreadsheets.read(b'Jobs\n\nCompany,Notes,Description,Title\nA,n,"b\nc",D\n\nE,,f,G\n')
    assert sheet.ignored_columns == ["Notes"]
    assert sheet.rows == [
        (4, {"title": "D", "company": "A", "description": "b\nc"}, ""),
        (7, {"title": "G", "company": "E", "description": "f"}, ""),
    ]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (f"{HEADER}Cook,Acme, Inc,Soup", "Too many values: “Cook,Acme,Inc,Soup” has 4"),
        ("title,company,description,notes\nCook,Acme, Inc,Soup,", "Too many values"),
        (f"{HEADER}Total: 3", "Too few values: “Total: 3” has 1"),
    ],
)
def test_a_row_whose_columns_are_unclear_is_not_guessed_at(text, problem):
    [row] = spreadsheets.read(text.encode()).rows
    assert row.problem.startswith(problem)


REFUSED = {
    "Line 3: “Designer,Caf.* is not UTF-8.*choose the encoding": SAMPLE.encode("cp1252"),
    "Line 1: “title;firm;description” has no column named company": b"title;firm;description\na;b;c",
    "Line 1: .* more than one title column": b"title,company,description,Title\na,b,c,d",
    'Line 2: “a,b,"c” has a value whose end': f'{HEADER}a,b,"c\nd,e,"f"\n'.encode(),
    "Line 5002: one import takes 5,000 rows": (HEADER + "a,b,c\n" * 5001).encode(),
    "nothing below the header on line 1": HEADER.encode(),
    "starts with no text": b"\r\n",
    "workbook": b"PK\x03\x04",
    "Line 1 has a NUL": HEADER.encode("utf-16-le"),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_file_that_cannot_be_read_is_refused_with_the_reason(reason):
    with pytest.raises(ValidationError, match=reason):
        spreadsheets.read(REFUSED[reason])
