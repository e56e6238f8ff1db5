"""What a user does on the page."""

from playwright.sync_api import expect


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def shown(page):
    """The ids on the cards of the view, once it has loaded."""
    expect(page.locator("main .card").first).to_be_visible()
    expect(page.locator('.panel[aria-busy="true"]')).to_have_count(0)
    return page.locator("main .card").evaluate_all("cards => cards.map(card => card.dataset.track)")


def found(site, **params):
    return [hit["id"] for hit in site.get("/api/search", params=params | {"limit": 48}).raise_for_status().json()]


def saved(page, name):
    with page.expect_download() as download:
        press(page, name)
    return download.value.path()


def drag(page, picture, start, end):
    """Between two places, given as shares of the picture."""
    picture.hover()
    box = picture.bounding_box()
    for (across, down), then in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"], steps=2)
        then()


def wait_until(page, locator, condition):
    page.wait_for_function(condition, arg=locator.element_handle())
