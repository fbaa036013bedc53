// Checks ledger bundles with Go's sumdb packages: check_bundles ORIGIN LOG_KEY BUNDLE...
// The key is in base64, as root.json has it. Each bundle must extend the one before.
package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type store []tlog.Hash

func (s store) ReadHashes(indexes []int64) (hashes []tlog.Hash, err error) {
	for _, index := range indexes {
		hashes = append(hashes, s[index])
	}
	return hashes, nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	origin, key := os.Args[1], must(base64.StdEncoding.DecodeString(os.Args[2]))
	verifiers := note.VerifierList(must(note.NewVerifier(must(note.NewEd25519VerifierKey(origin, key)))))
	var before tlog.Tree
	for _, path := range os.Args[3:] {
		lines := bytes.Split(bytes.TrimSuffix(must(os.ReadFile(path)), []byte("\n")), []byte("\n"))
		var header struct{ Checkpoint string }
		check(json.Unmarshal(lines[0], &header))
		body := strings.Split(must(note.Open([]byte(header.Checkpoint), verifiers)).Text, "\n")
		tree := tlog.Tree{N: must(strconv.ParseInt(body[1], 10, 64)), Hash: must(tlog.ParseHash(body[2]))}
		leaves := lines[1:]
		if body[0] != origin || tree.N != int64(len(leaves)) {
			log.Fatal("the checkpoint has another origin or size")
		}
		var hashes store
		for n, leaf := range leaves {
			hashes = append(hashes, must(tlog.StoredHashes(int64(n), leaf, hashes))...)
		}
		for n, leaf := range leaves {
			proof := must(tlog.ProveRecord(tree.N, int64(n), hashes))
			check(tlog.CheckRecord(proof, tree.N, tree.Hash, int64(n), tlog.RecordHash(leaf)))
		}
		if before.N > 0 {
			proof := must(tlog.ProveTree(tree.N, before.N, hashes))
			check(tlog.CheckTree(proof, tree.N, tree.Hash, before.N, before.Hash))
		}
		before = tree
		fmt.Println(tree.N)
	}
}
