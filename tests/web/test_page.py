"""The page in Chromium, against live teams."""

import subprocess

import psutil
from playwright.sync_api import expect

from tests.support import GOALROOM
from tests.web.busy import busy

MARKUP = "<img src=x onerror=alert(1)></span><script>alert(2)</script>"


def visit(page, link):
    page.goto(link)
    expect(page.locator("#link")).to_have_text("Live")


def test_a_busy_team_fills_every_part_with_no_outside_request(project, serve, page):
    busy(project)
    served, requests = serve(), []
    page.on("request", lambda request: requests.append(request.url))
    visit(page, served.link)
    for part, text in {
        "#tally": "5 of 13 done",
        "#needs": "goalroom todo done 4",
        "#stuck": "TODO 2.3 is blocked",
        "#goal": "sh check.sh",
        "#plan": "Filter by date range",
        "[data-seat=ann]": "working",
        "[data-seat=bob]": "idle",
        "#team .arrows": "bob waits on ann",
        "#board": "overlaps bob",
        "#merges": "queued",
        "#timeline": "TODO 3.2 claimed",
        "#budgets": "of 2,000,000",
    }.items():
        expect(page.locator(part)).to_contain_text(text)
    assert page.locator("main .card").first.get_attribute("id") == "needs"
    assert page.title() == "(2) repo · Goalroom"
    assert {url.partition("?")[0] for url in requests} == {served.address, f"{served.address}events"}

    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light

    page.locator("#needs .command", has_text="todo done").press("Enter")
    expect(page.locator(".copied")).to_be_visible()
    project.cli(page.evaluate("navigator.clipboard.readText()").removeprefix("goalroom "))
    expect(page.locator("#needs")).not_to_contain_text("todo done")


def test_an_empty_page_says_what_to_do_and_fills_in_without_a_reload(project, serve, page):
    visit(page, serve().link)
    page.evaluate("window.isSameLoad = true")
    expect(page.locator("#goal")).to_contain_text("goalroom goal new")
    expect(page.locator("#propose")).to_be_hidden()
    assert not project.state.exists()

    project.user.add_seat(name="lead", role="lead")
    lead = project.mcp("lead")
    lead.call("create_goal", objective="Ship it")
    expect(page.locator("#plan")).to_contain_text("goalroom todo add")
    expect(page.locator("[data-seat=lead] .presence")).to_have_text("online")

    lane = page.locator("#timeline summary")
    lane.press("Enter")
    lead.call("add_goal_todo", title="Write it")
    expect(page.locator("#timeline").get_by_role("listitem").first).to_contain_text("Write it")
    expect(lane).to_be_focused()

    psutil.Process(lead.process.pid).kill()  # This writes no event.
    expect(page.locator("[data-seat=lead] .presence")).to_have_text("ended")
    expect(page.locator("#stuck")).to_contain_text("the goal's owner, has ended")
    assert page.evaluate("window.isSameLoad")


def test_an_edit_makes_the_proposal_stale_and_undoing_it_makes_it_fresh(team, serve, page):
    visit(page, serve().link)
    team.ready()
    team.decide()
    proposal, oracle = page.locator("[data-stage=Proposal]"), page.locator("[data-stage=Oracle]")
    expect(oracle).to_have_attribute("data-tone", "passed")
    file = team.project.write("new/deep/late.py", "pass\n")
    expect(proposal).to_contain_text("new/deep/late.py")
    expect(oracle).to_have_attribute("data-tone", "stale")
    file.unlink()
    expect(proposal).to_have_attribute("data-tone", "passed")
    team.finish()
    expect(page.locator("[data-stage=Complete]")).to_have_attribute("data-tone", "passed")


def test_a_command_is_a_proposal_that_the_lead_decides(team, serve, page):
    lead, ann = team.project.mcp("lead"), team.project.api("ann", hold=True)
    lead.call("await_messages", timeoutMs=0)
    ann.await_messages(timeoutMs=0)
    visit(page, serve().link)
    assert page.locator("#targets option").all_inner_texts() == ["lead"]
    page.get_by_label("Command").select_option("pause")
    page.get_by_label("TODO", exact=True).fill("9")
    page.get_by_label("Reason").fill("Lunch is ready")
    page.keyboard.press("Enter")
    expect(page.locator("#answer")).to_have_attribute("data-tone", "failed")
    page.get_by_label("TODO", exact=True).fill("")
    page.keyboard.press("Enter")
    expect(page.locator("#proposals")).to_contain_text("undecided")

    [mail] = lead.call("await_messages", timeoutMs=30_000)["messages"]
    assert "Lunch is ready" in mail["message"]
    lead.call("decide_request", request_id=mail["ref"], decision="deny")
    expect(page.locator("#proposals")).to_contain_text("denied")
    assert team.user.get_goal().status == "active"
    assert ann.await_messages(timeoutMs=0).messages == []
    assert not any(b"Lunch" in file.read_bytes() for file in team.project.state.rglob("*") if file.is_file())


def test_the_page_reconnects_and_catches_up(team, serve, page, scratch):
    (scratch / "token").write_text("a-token-that-outlives-a-restart\n")
    first = serve("--token-file", scratch / "token")
    visit(page, f"{first.address}?token=a-token-that-outlives-a-restart")
    assert first.stop() == ""
    expect(page.locator("#link")).to_have_text("Reconnecting")
    team.add("Added while it was down")
    second = serve("--token-file", scratch / "token", "--port", first.port)
    expect(page.locator("#plan")).to_contain_text("Added while it was down")
    expect(page.locator("#link")).to_have_text("Live")

    second.stop()
    serve("--port", first.port)
    expect(page.locator("#lost")).to_be_visible()


def test_without_the_token_the_page_shows_nothing_of_the_project(team, serve, page):
    assert page.goto(serve().address).status == 401
    expect(page.locator("h1")).to_have_text("This page needs its token.")
    assert "Ship it" not in page.content()


def test_markup_and_escapes_stay_text(team, serve, page):
    page.on("dialog", lambda dialog: page.close())
    team.add(f'"{MARKUP}', owner="user")
    visit(page, serve().link)
    team.ann.claim_boundary(title=MARKUP, paths=["<b>bold"])
    team.add("red\x1b[31m \u202egnp.exe")
    expect(page.locator("#plan")).to_contain_text(r"red\x1b[31m \u202egnp.exe")
    for part in "#needs", "#plan", "#board":
        expect(page.locator(part)).to_contain_text(MARKUP)
    expect(page.locator("#board")).to_contain_text("<b>bold")
    assert page.locator("main img, main script").count() == 0


def test_the_demo_plays_on_the_dashboard(page, scratch):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*GOALROOM, "demo", "--dashboard"], **pipes) as demo:
        try:
            visit(page, next(line for line in demo.stdout if "?token=" in line).split()[-1])
            expect(page.locator("#team")).to_contain_text("4 of 4 live")
            print(file=demo.stdin, flush=True)
            assert any("close the dashboard" in line for line in demo.stdout)
            expect(page.locator("[data-stage=Complete]")).to_have_attribute("data-tone", "passed")
        finally:
            demo.communicate()
    assert demo.returncode == 0
    expect(page.locator("#link")).to_have_text("Reconnecting")
    assert not list((scratch / "tmp").glob("goalroom-demo-*"))
