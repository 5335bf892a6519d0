package main

import (
	"bytes"
	"embed"
	"fmt"
	"image"
	"image/png"
	"math/rand"
	"net"
	"net/http"
	"strings"
)

//go:embed pages
var pages embed.FS

// newTile is a PNG of about 10 KB that is cheap to draw, so that a page of them times the network.
func newTile() []byte {
	noise := image.NewGray(image.Rect(0, 0, 100, 100))
	rand.Read(noise.Pix)
	var encoded bytes.Buffer
	check(png.Encode(&encoded, noise))
	return encoded.Bytes()
}

// serveSite serves the site whose `account` cookie is -name. A server in Python would be slower
// than the egress proxy, and hide its cost.
func serveSite() any {
	listener := must(net.Listen("tcp", *address))
	fmt.Println("ready")
	tile := newTile()
	handler := func(w http.ResponseWriter, r *http.Request) { respond(w, r, tile) }
	check(http.Serve(listener, http.HandlerFunc(handler)))
	return nil
}

func respond(w http.ResponseWriter, r *http.Request, tile []byte) {
	send := func(contentType, file string) {
		w.Header().Set("Content-Type", contentType)
		w.Write(must(pages.ReadFile("pages/" + file)))
	}
	w.Header().Set("Cache-Control", "no-store")
	account, err := r.Cookie("account")
	switch {
	case strings.HasPrefix(r.Host, "keys."):
		send("text/html", "keys.html")
	case r.URL.Path == "/login":
		http.SetCookie(w, &http.Cookie{Name: "account", Value: *name, MaxAge: 400 * 86400, HttpOnly: true})
		http.Redirect(w, r, "/", http.StatusSeeOther)
	case err != nil || account.Value != *name:
		http.Error(w, "Signed out", http.StatusForbidden)
	case r.URL.Path == "/":
		send("text/html", "account.html")
	case r.URL.Path == "/busy":
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprint(w, `<!doctype html><link rel="icon" href="data:,"><h1>Signed in</h1>`)
		for n := 1; n < 100; n++ { // The page itself is the hundredth request.
			fmt.Fprintf(w, `<img src="/tile?%d">`, n)
		}
	case r.URL.Path == "/tile":
		w.Header().Set("Content-Type", "image/png")
		w.Write(tile)
	default:
		http.NotFound(w, r)
	}
}
