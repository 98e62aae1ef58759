package web

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// say adds an event to the rollout and drops its oldest few, and waits until the page shows it.
func say(b *tab, s *source, message string, dropped int) {
	b.t.Helper()
	s.edit("homelab", func(_ *status.Fleet, c *status.Cluster) {
		c.Rollout = new(*c.Rollout)
		c.Rollout.Events = slices.Concat(c.Rollout.Events[dropped:], []plan.Event{{Time: time.Now(), Message: message}})
	})
	b.await(fmt.Sprintf("shows(%q)", message))
}

func TestUpdatesKeepScrollingFocusAndSelection(t *testing.T) {
	s := newSource("")
	b := openTab(t, Handler(s))
	b.visit("/clusters/homelab")
	b.eval(`hurry(); window.log = $("#latest .log"); window.lines = log.firstElementChild`)
	const atItsEnd = `lines.lastElementChild.getBoundingClientRect().bottom <= log.getBoundingClientRect().bottom`
	b.want(`log.scrollHeight > 2 * log.clientHeight && `+atItsEnd, "true")
	say(b, s, "one more", 0)
	b.want(atItsEnd, "true")

	b.eval(`$("#earlier details").open = true; log.focus(); log.scrollTop = -200; scrollTo(0, 400);
		window.line = lines.children[25];
		getSelection().setBaseAndExtent(line.firstChild, 10, line.firstChild, 23)`)
	// Scrolling goes by whole pixels, and the layout does not.
	b.eval(`const onPage = topOf(log), inLog = topOf(line) - onPage, near = (a, b) => Math.abs(a - b) <= 2;
		window.pageStayed = () => near(topOf(log), onPage);
		window.logStayed = () => near(topOf(line) - topOf(log), inLog)`)
	const reader = `[logStayed(), document.activeElement === log, getSelection(), log.closest("details").open]`
	const undisturbed = "true,true,configure cp2,true"

	// The page grows above the reader, and the log changes at both of its ends.
	s.edit("homelab", func(f *status.Fleet, _ *status.Cluster) { f.Problems = []string{"the disk is full"} })
	say(b, s, "and another", 3)
	b.await(`shows("the disk is full")`)
	b.want(reader, undisturbed)
	b.want(`[pageStayed(), $$("#earlier details").map((run) => run.open)]`, "true,true,false,false")

	// The rollout ends, and its report appears above the log.
	s.edit("homelab", func(_ *status.Fleet, c *status.Cluster) {
		ended := *c.Rollout
		ended.Result, ended.Failures = plan.RunFailed, s.runs["prod"][0].Failures
		c.State, c.Rollout, s.runs["homelab"] = status.Failed, nil, append([]plan.Run{ended}, s.runs["homelab"]...)
	})
	b.await(`$("#failures") !== null`)
	b.want(reader, undisturbed)

	// The next rollout moves this run to another list.
	s.edit("homelab", func(_ *status.Fleet, c *status.Cluster) {
		c.Rollout = &plan.Run{Started: time.Now(), Result: plan.RunRunning}
	})
	b.await(`$("#earlier").contains(log)`)
	b.want(reader, undisturbed)
}

func TestARowThatMovesKeepsFocusAndSelection(t *testing.T) {
	s := newSource("")
	b := openTab(t, Handler(s))
	b.visit("/")
	b.eval(`hurry(); window.link = $("[data-key=well] a"); link.focus();
		getSelection().selectAllChildren($("[data-key=well] code"))`)
	s.edit("well", func(_ *status.Fleet, c *status.Cluster) { c.State = status.Failed })
	b.await(`$("tbody tr").dataset.key === "well"`)
	b.want(`[document.activeElement === link, getSelection()]`, "true,a91f6d20c4b7")
}

// Whatever page came before, an update leaves what a reload would show.
func TestAnUpdateLeavesWhatAReloadShows(t *testing.T) {
	s := newSource("")
	b := openTab(t, Handler(s))
	b.visit("/clusters/broken")
	b.eval(`window.outcome = "";
		(async () => {
			const { update } = await import("../assets/update.js");
			const paths = ["../", "homelab", "prod", "dark", "broken"];
			const pages = await Promise.all(paths.map(async (path) =>
				new DOMParser().parseFromString(await (await fetch(path)).text(), "text/html").querySelector("main")));
			const closed = (main) => (main.querySelectorAll("details").forEach((run) => (run.open = false)), main);
			const wrong = [];
			pages.forEach((from, i) => pages.forEach((to, j) => {
				const live = document.importNode(from, true);
				update(live, to);
				closed(live).isEqualNode(closed(to)) || wrong.push(paths[i] + " to " + paths[j]);
			}));
			return "wrong: " + wrong;
		})().catch(String).then((text) => (outcome = text))`)
	b.await(`outcome !== ""`)
	b.want(`outcome`, "wrong: ")
}

func TestTheBannerShowsWhileTextIsSelected(t *testing.T) {
	pages := Handler(newSource(""))
	var trouble atomic.Pointer[http.HandlerFunc]
	b := openTab(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if answer := trouble.Load(); answer != nil {
			(*answer)(w, r)
			return
		}
		pages.ServeHTTP(w, r)
	}))
	b.visit("/clusters/well")
	b.eval(`getSelection().selectAllChildren($("h1")); scrollTo(0, 200)`)
	green := b.eval(`getComputedStyle($(".pill.good")).color`)
	const inSight = `$("#stale").contains(document.elementFromPoint(innerWidth / 2, innerHeight - 5))`
	b.eval(`hurry(Infinity)`)

	for name, answer := range map[string]http.HandlerFunc{
		"is gone": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"hangs":   func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"is behind a proxy's login": func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "<main>Sign in</main>")
		},
	} {
		t.Log("the controller " + name)
		// The page asks one thing at a time, so once it has met the trouble, no good answer is on its way.
		met, meet := context.WithTimeout(t.Context(), time.Minute)
		trouble.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/clusters/well" {
				meet()
			}
			answer(w, r)
		})))
		<-met.Done()
		meet()
		b.await(inSight)
		b.want(`[getSelection(), getComputedStyle($(".pill.good")).color === "`+green+`"]`, "well,false")
		// A request that hangs is given up, or no other would follow.
		trouble.Store(nil)
		b.await(`$("#stale").hidden`)
	}
}

func TestNothingOverflowsAndNoAddressBreaks(t *testing.T) {
	for _, extra := range []string{"", "-" + newHash + newHash} {
		b := openTab(t, Handler(newSource(extra)))
		for _, path := range []string{"/", "/clusters/prod", "/clusters/homelab"} {
			b.visit(path)
			b.eval(`$$("details").forEach((run) => (run.open = true))`)
			for _, width := range []int64{360, 1050} {
				b.do(chromedp.EmulateViewport(width, 700))
				// Each expression begins with where it is, for the message.
				where := fmt.Sprintf("/* %s at %d px */", path, width)
				b.want(where+`$$("html, .log, .card").filter((e) => e.scrollWidth > e.clientWidth)
					.map((e) => e.tagName + e.className)`, "")
				b.want(where+`$$("td[data-label=Address]").filter((cell) => {
					const range = new Range();
					range.selectNodeContents(document.createTreeWalker(cell, NodeFilter.SHOW_TEXT).nextNode());
					return range.getClientRects().length !== 1;
				}).map((cell) => cell.textContent)`, "")
			}
		}
	}
}

func TestTheKeyboardAloneOpensEveryRunAndScrollsEveryLog(t *testing.T) {
	b := openTab(t, Handler(newSource("")))
	b.do(chromedp.EmulateViewport(360, 700))
	b.visit("/clusters/prod")
	b.eval(`addEventListener("copy", () => (window.copied = String(getSelection()))); window.seen = new Set()`)
	scrolled := 0
	const atSomethingNew = `document.activeElement !== document.body && !seen.has(document.activeElement)`
	for b.press(kb.Tab); b.eval(atSomethingNew) == "true"; b.press(kb.Tab) {
		b.want(`window.at = document.activeElement; seen.add(at);
			const style = getComputedStyle(at), box = at.getBoundingClientRect();
			[style.outlineStyle, style.outlineWidth, box.bottom > 0 && box.top < innerHeight]`, "solid,2px,true")
		switch {
		case b.eval(`at.matches("summary, button")`) == "true":
			b.press(kb.Enter)
		case b.eval(`at.matches(".log") && at.scrollHeight > at.clientHeight`) == "true":
			b.press(kb.Home)
			b.await(`topOf(at.firstElementChild) >= topOf(at)`)
			b.press(kb.End)
			b.await(`at.scrollTop > -2`)
			scrolled++
		}
	}
	b.want(`[$$("details").map((run) => run.open), $$(".log").every((log) => seen.has(log)), copied]`,
		"true,true,true,true,git revert a91f6d20c4b7")
	if scrolled < 5 {
		t.Errorf("only %d logs were scrolled", scrolled)
	}
}

func TestSickLooksSickAndUnknownLooksUnknown(t *testing.T) {
	b := openTab(t, Handler(newSource("")))
	// look gives an element's hue, and the sign before it.
	const look = `window.look = (selector) => {
		const [r, g, b] = getComputedStyle($(selector)).color.match(/\d+/g).map(Number);
		const grey = Math.max(r, g, b) - Math.min(r, g, b) < 40;
		const hue = grey ? "grey" : r > g + 80 ? "red" : g > r && g > b && "green";
		return hue + " " + getComputedStyle($(selector), "::before").content[1];
	};`
	for _, scheme := range []string{"light", "dark"} {
		b.scheme(scheme)
		b.visit("/")
		for selector, want := range map[string]string{
			"[data-key=well] .pill":                        "green ✓",
			"[data-key=sick] .pill":                        "red ✕",
			"[data-key=sick] [data-label=Nodes] span":      "red ✕",
			"[data-key=homelab] [data-label=Nodes] span":   "grey ?",
			"[data-key=dark] [data-label=Running] .signed": "grey ?",
			"[data-key=dark] [data-label=Snapshot] span":   "grey ?",
		} {
			b.want(fmt.Sprintf("%s look(%q)", look, selector), want)
		}
		b.visit("/clusters/sick")
		b.want(look+`[look(".title .pill"), look("[data-key=cp3] [data-label=Health] span"),
			getComputedStyle($("#reason")).borderLeftColor === getComputedStyle($(".title .pill")).color]`,
			"red ✕,red ✕,true")
	}
}

// The first answer is a plain page, so the markup passes through both the templates and an update.
func TestMarkupStaysText(t *testing.T) {
	const markup = `"><img src=/injected><script>document.body.remove()</script>`
	var shown atomic.Pointer[source]
	b := openTab(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		Handler(shown.Load()).ServeHTTP(w, r)
	}))
	for path, texts := range map[string][]string{
		"/":                 {"site=ams", "Cap the audit log", "to be ready", "restarted 4 times"},
		"/clusters/prod":    {"cp1", "250", "ana", lastLogLine, "git revert a91f6d20c4b7"},
		"/clusters/homelab": {"to be ready"},
	} {
		shown.Store(newSource(""))
		b.visit(path)
		shown.Store(newSource(markup))
		b.eval(`hurry()`)
		for _, text := range texts {
			b.await(fmt.Sprintf("shows(%q)", text+markup))
		}
		b.want(`$$("main img, main script").length`, "0")
	}
}

// SCREENSHOTS=DIR saves pictures of the pages. status-page.png is the one in the docs.
func TestScreenshots(t *testing.T) {
	dir := os.Getenv("SCREENSHOTS")
	if dir == "" {
		t.Skip("SCREENSHOTS is not set")
	}
	b := openTab(t, Handler(newSource("")))
	save := func(name string, shoot chromedp.Action[[]byte]) {
		picture, err := chromedp.Run(b.ctx, shoot)
		b.check(err)
		b.check(os.WriteFile(filepath.Join(dir, name+".png"), picture, 0o600))
	}
	b.do(chromedp.EmulateViewport(1150, 1010))
	b.visit("/clusters/prod")
	save("status-page", chromedp.CaptureScreenshot())
	for _, path := range []string{"/", "/clusters/prod", "/clusters/homelab", "/clusters/sick", "/clusters/dark"} {
		for _, look := range []struct {
			name, scheme string
			width        int64
		}{{"light", "light", 1150}, {"dark", "dark", 1150}, {"phone", "light", 360}} {
			b.scheme(look.scheme)
			b.do(chromedp.EmulateViewport(look.width, 700))
			b.visit(path)
			save(filepath.Base("fleet"+path)+"-"+look.name, chromedp.FullScreenshot(100))
		}
	}
}
