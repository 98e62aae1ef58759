package datastore

import (
	"bytes"
	"encoding/binary"
	"hash/fnv"
	"io"
	"math"
	"slices"
)

// This file reads the pages of a bbolt database, which is what etcd keeps its data in. The bbolt package cannot be
// given a file that may be damaged: it maps all of it into memory, follows its pointers unchecked, and does so on
// goroutines of its own, where a fault or a loop ends the process.

const (
	boltMagic   = 0xED0CDAED
	boltVersion = 2

	pageHeaderSize   = 16
	elementSize      = 16
	bucketHeaderSize = 16
	metaSize         = 64

	branchPage   = 0x01
	leafPage     = 0x02
	metaPage     = 0x04
	freelistPage = 0x10
	bucketFlag   = 0x01

	// maxDepth is far past any real tree, in which each level at least doubles the pages.
	maxDepth = 64
	// maxPageBytes bounds a page with its overflow. One holds a few values, and etcd takes 1.5 MiB for each by default.
	maxPageBytes = 128 << 20
)

// Every processor that Talos and K3s run on has this order.
var le = binary.LittleEndian

func isBolt(start []byte) bool { return le.Uint32(start[pageHeaderSize:]) == boltMagic }

// bolt is a database as its newest meta page describes it.
type bolt struct {
	file                  io.ReaderAt
	pageSize              int64
	root, freelist, pages uint64
	transaction           uint64
}

func openBolt(file io.ReaderAt, size int64) (*bolt, error) {
	first, firstValid := readMeta(file, 0)
	second, secondValid := readMeta(file, first.pageSize)
	b := first
	if second.transaction > first.transaction {
		b = second
	}
	switch {
	case !firstValid || !secondValid || b.pageSize < 512 || b.pageSize > 1<<16:
		return nil, damaged("its database has a broken meta page")
	case b.pages > uint64(size/b.pageSize):
		return nil, damaged("its database has %d pages of %d", size/b.pageSize, b.pages)
	}
	return b, nil
}

func readMeta(file io.ReaderAt, offset int64) (_ *bolt, valid bool) {
	page := make([]byte, pageHeaderSize+metaSize)
	_, err := file.ReadAt(page, offset)
	meta := page[pageHeaderSize:]
	sum := fnv.New64a()
	sum.Write(meta[:56])
	b := &bolt{
		file: file, pageSize: int64(le.Uint32(meta[8:])), root: le.Uint64(meta[16:]), freelist: le.Uint64(meta[32:]),
		pages: le.Uint64(meta[40:]), transaction: le.Uint64(meta[48:]),
	}
	return b, err == nil && le.Uint64(page) == uint64(min(offset, 1)) && le.Uint16(page[8:]) == metaPage &&
		le.Uint32(meta) == boltMagic && le.Uint32(meta[4:]) == boltVersion && le.Uint64(meta[56:]) == sum.Sum64()
}

// walk is one pass over a database. It reads no page twice, so it ends whatever the pages say.
type walk struct {
	*bolt
	seen []bool
	// buffers holds the page at each level of the path from the root.
	buffers [maxDepth][]byte
	depth   int
}

func (b *bolt) walk() *walk { return &walk{bolt: b, seen: make([]bool, b.pages)} }

// entry is a key with its value, or with a bucket. It lasts as long as the call that it is given to.
type entry struct {
	key, value []byte
	isBucket   bool
}

func (w *walk) claim(id uint64) error {
	switch {
	case id < 2 || id >= w.pages:
		return damaged("its database points to page %d, of %d", id, w.pages)
	case w.seen[id]:
		return damaged("page %d of its database is used twice", id)
	}
	w.seen[id] = true
	return nil
}

func (w *walk) read(id uint64) ([]byte, error) {
	if err := w.claim(id); err != nil {
		return nil, err
	}
	offset := int64(id) * w.pageSize
	page := slices.Grow(w.buffers[w.depth][:0], int(w.pageSize))[:w.pageSize]
	if _, err := w.file.ReadAt(page, offset); err != nil {
		return nil, err
	}
	overflow := int64(le.Uint32(page[12:]))
	if le.Uint64(page) != id || (overflow+1)*w.pageSize > maxPageBytes {
		return nil, damaged("page %d of its database has a wrong header", id)
	}
	for i := range uint64(overflow) {
		if err := w.claim(id + 1 + i); err != nil {
			return nil, err
		}
	}
	page = slices.Grow(page, int(overflow*w.pageSize))[:(overflow+1)*w.pageSize]
	w.buffers[w.depth] = page
	_, err := w.file.ReadAt(page[w.pageSize:], offset+w.pageSize)
	return page, err
}

// buckets visits the database's top level.
func (w *walk) buckets(visit func(entry) error) error { return w.tree(w.root, nil, nil, nil, visit) }

// inside visits a bucket's entries, from the last to the first.
func (w *walk) inside(bucket entry, visit func(entry) error) error {
	if !bucket.isBucket || len(bucket.value) < bucketHeaderSize {
		return damaged("its database has a broken bucket")
	}
	return w.tree(le.Uint64(bucket.value), bucket.value[bucketHeaderSize:], nil, nil, visit)
}

// tree visits what is under a page, all of which must lie from the key low up to the key high. A small bucket has the
// page 0, and is inline.
func (w *walk) tree(id uint64, inline, low, high []byte, visit func(entry) error) (err error) {
	if w.depth++; w.depth == maxDepth {
		return damaged("its database is nested too deeply")
	}
	defer func() { w.depth-- }()
	page := inline
	if id != 0 {
		if page, err = w.read(id); err != nil {
			return err
		}
	}
	broken := func() error { return damaged("page %d of its database is broken", id) }
	if len(page) < pageHeaderSize {
		return broken()
	}
	kind, count := le.Uint16(page[8:]), int(le.Uint16(page[10:]))
	isBranch := kind == branchPage && id != 0 && count > 0
	if !isBranch && kind != leafPage || pageHeaderSize+count*elementSize > len(page) {
		return broken()
	}
	for i := count - 1; i >= 0; i-- {
		element := page[pageHeaderSize+i*elementSize:]
		field := func(n int) int64 { return int64(le.Uint32(element[4*n:])) }
		start, keySize, valueSize := field(1), field(2), field(3)
		if isBranch {
			start, keySize, valueSize = field(0), field(1), 0
		}
		if keySize == 0 || start+keySize+valueSize > int64(len(element)) {
			return broken()
		}
		key := element[start : start+keySize]
		if bytes.Compare(key, low) < 0 || high != nil && bytes.Compare(key, high) >= 0 {
			return damaged("the keys on page %d of its database are out of order", id)
		}
		if isBranch {
			err = w.tree(le.Uint64(element[8:]), nil, key, high, visit)
		} else {
			err = visit(entry{key, element[start+keySize:][:valueSize], field(0)&bucketFlag != 0})
		}
		if err != nil {
			return err
		}
		high = key
	}
	return nil
}

// check follows an entry that is of no other interest.
func (w *walk) check(e entry) error {
	if !e.isBucket {
		return nil
	}
	return w.inside(e, w.check)
}

// checkFreelist comes after all buckets. A page that is both free and in use would be overwritten after a restore,
// and one that is neither has been cut off from its tree.
func (w *walk) checkFreelist() error {
	if w.freelist == math.MaxUint64 {
		return nil
	}
	page, err := w.read(w.freelist)
	if err != nil {
		return err
	}
	count, ids := uint64(le.Uint16(page[10:])), page[pageHeaderSize:]
	if count == math.MaxUint16 {
		count, ids = le.Uint64(ids), ids[8:]
	}
	if le.Uint16(page[8:]) != freelistPage || count > uint64(len(ids)/8) {
		return damaged("its database has a broken list of free pages")
	}
	for i := range count {
		if err := w.claim(le.Uint64(ids[8*i:])); err != nil {
			return err
		}
	}
	if lost := slices.Index(w.seen[2:], false); lost >= 0 {
		return damaged("page %d of its database is lost", lost+2)
	}
	return nil
}
