package main

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"flag"
	"os"
	"os/exec"

	_ "github.com/lib/pq"
)

// The baseline is the obvious design: `tar czf`, AES-GCM over the whole archive, and one value in
// PostgreSQL. Statements are prepared so that the value travels in binary, not as hex.

func baselineOpen() any {
	check(openDatabase("").Ping())
	return true
}

// baselineStore returns the bytes stored. The arguments after the command go to tar.
func baselineStore() any {
	pack := tar(append([]string{"czf", "-", "-C", *folder}, flag.Args()[1:]...)...)
	archive := must(pack.Output())
	gcm := newGCM()
	nonce := make([]byte, gcm.NonceSize())
	must(rand.Read(nonce))
	sealed := gcm.Seal(nonce, nonce, archive, nil)
	database := openDatabase("&binary_parameters=yes")
	must(must(database.Prepare("INSERT INTO archives (name, sealed) VALUES ($1, $2)")).Exec(*name, sealed))
	return len(sealed)
}

func baselineRestore() any {
	var sealed []byte
	newest := "SELECT sealed FROM archives WHERE name = $1 ORDER BY id DESC LIMIT 1"
	check(must(openDatabase("").Prepare(newest)).QueryRow(*name).Scan(&sealed))
	gcm := newGCM()
	nonce, body := sealed[:gcm.NonceSize()], sealed[gcm.NonceSize():]
	check(os.MkdirAll(*folder, 0o700))
	unpack := tar("xzf", "-", "-C", *folder)
	unpack.Stdin = bytes.NewReader(must(gcm.Open(body[:0], nonce, body, nil)))
	check(unpack.Run())
	return len(sealed)
}

func openDatabase(options string) *sql.DB {
	return must(sql.Open("postgres", *address+"?sslmode=disable"+options))
}

// newGCM derives its key from the name: the key's secrecy costs no time.
func newGCM() cipher.AEAD {
	key := sha256.Sum256([]byte(*name))
	return must(cipher.NewGCM(must(aes.NewCipher(key[:]))))
}

func tar(arguments ...string) *exec.Cmd {
	command := exec.Command("tar", arguments...)
	command.Stderr = os.Stderr
	return command
}
