from playwright.sync_api import expect

from tests.support.oauth import CLIENT_ID, CLIENT_SECRET


def test_setup_page_keeps_its_values_while_team_and_google_account_are_added(page, server, oauth_provider):
    page.goto("/admin/templates/")
    page.get_by_label("Use this template: Hand over won deals").click()
    page.get_by_label("Spreadsheet").fill("1AbC")

    page.get_by_role("button", name="New team").click()
    page.fill("[name=name]", "Handover")
    page.get_by_role("button", name="Save").click()

    page.get_by_role("button", name="New integration").click()
    credential = {
        "name": "handover-google",
        "client_id": CLIENT_ID,
        "client_secret": CLIENT_SECRET,
        "hosts": oauth_provider.host,
        "authorization_url": f"{oauth_provider.url}/authorize",
        "token_url": f"{oauth_provider.url}/token",
    }
    for name, value in credential.items():
        page.fill(f"[name={name}]", value)
    page.get_by_role("button", name="Save").click()
    page.get_by_role("button", name="Connect", exact=True).click()
    expect(page.locator("[name=preset]")).to_have_value("google_sheets")
    page.fill("[name=name]", "handover-sheets")
    page.fill("[name=base_url]", oauth_provider.url)
    page.select_option("[name=credential]", "handover-google")
    page.get_by_role("button", name="Save").click()

    expect(page.get_by_label("Team that takes over")).to_have_value("handover")
    expect(page.get_by_label("Google Sheets integration")).to_have_value("handover-sheets")
    expect(page.get_by_label("Spreadsheet")).to_have_value("1AbC")
    page.get_by_label("Spreadsheet").press("Enter")
    expect(page.get_by_text("“Hand over won deals” is on.")).to_be_visible()
    # Other tests of the shared server win deals.
    server.call_api("DELETE", "agents/hand-over-won-deals/")
