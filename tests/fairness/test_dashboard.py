import pytest

from django_jobs import dispatch_many
from tests.admin.reading import BASE, cancel, words
from tests.admin.test_pages import superuser
from tests.sample.jobs.basic import mark
from tests.sample.jobs.fair import as_tenant, report, serve


@pytest.mark.stores("sqlite", "redis")
def test_the_waiting_page_lists_the_largest_keys_and_keeps_their_secrets(project):
    project.configure(CONTEXT=["tests.sample.jobs.fair.TenantCarrier"])
    client = superuser()
    mark.dispatch()
    assert "Largest fairness keys" not in words(client.get(f"{BASE}queuedjob/"))
    dispatch_many([serve.job("<b>big</b>", number) for number in range(3)])
    serve.options(fair_by="password").dispatch("acme", password="hunter2")
    serve.options(encrypt=True).dispatch("private tenant")
    report.dispatch("computed")
    with as_tenant("carried"):
        ticket = mark.dispatch()

    page = client.get(f"{BASE}queuedjob/")

    largest = words(page).partition("Largest fairness keys")[2]
    assert largest.partition("Ready ")[2].startswith("tenant='<b>big</b>'")
    assert "fair.work_for 3" in largest
    assert "password=*" in largest
    assert "Encrypted" in largest
    assert "Report customer='computed' 1" in largest
    assert "tenant='carried'" in largest
    assert "hunter2" not in page.text
    assert "private tenant" not in page.text
    assert "carried" not in words(cancel(page, ticket.id))
