// Sends each action once, and without leaving the page, so that the scroll position and unsaved edits stay.
'use strict';
{
    const OURS = '.jobs-admin #content, .jobs-page';
    let isBusy = false;

    function say(messages) {
        document.querySelector('.messagelist')?.remove();
        if (!messages) return;
        messages.classList.add('jobs-messages');
        messages.setAttribute('role', 'status');
        document.getElementById('content').before(messages);
    }

    const sayNotice = id => say(document.getElementById(id).content.firstElementChild.cloneNode(true));

    function ask(question) {
        const dialog = document.createElement('dialog');
        const title = document.createElement('h2');
        title.textContent = dialog.ariaLabel = question.ariaLabel;
        question.prepend(title);
        dialog.className = 'jobs-page jobs-dialog';
        dialog.append(question);
        dialog.addEventListener('close', () => dialog.remove());
        question.querySelector('a').addEventListener('click', event => {
            event.preventDefault();
            if (event.detail < 2) dialog.close();
        });
        document.body.append(dialog);
        dialog.showModal();
    }

    async function send(form, button) {
        const url = button?.getAttribute('formaction') ?? form.getAttribute('action');
        const body = new URLSearchParams(new FormData(form, button));
        const response = await fetch(url, {method: 'POST', body, headers: {'X-Jobs-Action': '1'}});
        if (response.status === 401) return sayNotice('jobs-signed-out');
        const fresh = new DOMParser().parseFromString(await response.text(), 'text/html');
        // Without the history, the page of a cancelled job is a 404. It still says what happened.
        if (!response.ok && !fresh.getElementById('jobs-page')) return sayNotice('jobs-no-answer');
        const question = fresh.getElementById('jobs-confirm');
        if (question) return ask(question);
        if (!fresh.querySelector('.messagelist .error')) form.reset();
        say(fresh.querySelector('.messagelist'));
        if (new URL(response.url).pathname === location.pathname) {
            history.replaceState(null, '', response.url + location.hash);
            document.dispatchEvent(new CustomEvent('jobs:changed', {detail: fresh}));
        }
    }

    const returnsHere = form => form.elements.next?.value.split('?')[0] === location.pathname;

    // By the second click of a double click, another button may be under the pointer.
    document.addEventListener('click', event => {
        const button = event.target.closest('button, [type="submit"]');
        if (event.detail > 1 && button?.form && button.closest(OURS)) event.preventDefault();
    }, true);

    document.addEventListener('submit', async event => {
        const form = event.target;
        if (!form.closest(OURS) || form.getAttribute('method') !== 'post' || event.defaultPrevented) return;
        if (isBusy) return event.preventDefault();
        isBusy = true;
        if (!returnsHere(form)) return;
        event.preventDefault();
        document.body.classList.add('jobs-busy');
        await send(form, event.submitter).catch(() => sayNotice('jobs-no-answer'));
        form.closest('dialog')?.close();
        document.body.classList.remove('jobs-busy');
        isBusy = false;
    });

    window.addEventListener('pageshow', () => { isBusy = false; });
}
