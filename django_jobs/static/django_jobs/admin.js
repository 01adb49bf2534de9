// Keeps a page current by patching it in place, so that focus, scrolling and open sections stay as they are.
'use strict';
{
    const INTERVAL = 5000;
    const PATIENCE = 30000;
    let toggle, stale, expired, timer, isLoading = false, actions = 0;

    const isLive = () => toggle.getAttribute('aria-pressed') === 'true' && !document.hidden;
    const isSame = (a, b) => a.nodeName === b.nodeName && a.id === b.id;

    function patch(node, fresh) {
        if (node.nodeType !== Node.ELEMENT_NODE) {
            if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
            return;
        }
        for (const name of node.getAttributeNames()) {
            if (name !== 'open' && !fresh.hasAttribute(name)) node.removeAttribute(name);
        }
        for (const {name, value} of fresh.attributes) {
            if (node.getAttribute(name) !== value) node.setAttribute(name, value);
        }
        patchChildren(node, [...fresh.childNodes]);
    }

    // Match elements by id where they have one, so that a focused button never becomes another queue's button.
    function patchChildren(parent, children) {
        const wanted = new Set(children.map(child => child.id));
        let next = parent.firstChild;
        const drop = () => {
            const gone = next;
            next = next.nextSibling;
            gone.remove();
        };
        for (const child of children) {
            while (next?.id && !wanted.has(next.id)) drop();
            const kept = child.id && [...parent.children].find(old => old.id === child.id);
            while (kept && next && next !== kept) drop();
            if (next && isSame(next, child)) {
                patch(next, child);
                next = next.nextSibling;
            } else {
                parent.insertBefore(child, next);
            }
        }
        while (next) drop();
    }

    async function load() {
        const options = {headers: {'X-Jobs-Refresh': '1'}, redirect: 'error', signal: AbortSignal.timeout(PATIENCE)};
        const response = await fetch(location.href, options);
        const fresh = new DOMParser().parseFromString(await response.text(), 'text/html').getElementById('jobs-page');
        if (!fresh) throw new Error('The page did not load.', {cause: response.status});
        return fresh;
    }

    async function refresh() {
        clearTimeout(timer);
        if (isLoading || !isLive()) return;
        isLoading = true;
        const page = document.getElementById('jobs-page');
        const actionsBefore = actions;
        try {
            const fresh = await load();
            if (isLive() && actions === actionsBefore) patch(page, fresh); // Otherwise it may predate the action.
            stale.hidden = expired.hidden = true;
        } catch (error) {
            expired.hidden = error.cause !== 401;
            stale.hidden = !expired.hidden;
        }
        page.classList.toggle('jobs-stale', !(stale.hidden && expired.hidden));
        isLoading = false;
        timer = setTimeout(refresh, INTERVAL);
    }

    function start() {
        [toggle, stale, expired] = ['jobs-live', 'jobs-stale', 'jobs-expired'].map(id => document.getElementById(id));
        if (!toggle) return;
        toggle.hidden = false;
        toggle.addEventListener('click', () => {
            toggle.setAttribute('aria-pressed', toggle.getAttribute('aria-pressed') !== 'true');
            refresh();
        });
        document.addEventListener('visibilitychange', refresh);
        timer = setTimeout(refresh, INTERVAL);
    }

    // actions.js sends this event with the page that follows an action.
    document.addEventListener('jobs:changed', ({detail: fresh}) => {
        actions++;
        patch(document.querySelector('.jobs-page'), fresh.querySelector('.jobs-page'));
        const live = fresh.querySelector('.jobs-live');
        if (live && !toggle) { // For example, a failed job has been retried.
            document.querySelector('.jobs-title').append(live);
            start();
        }
    });

    start();
}
