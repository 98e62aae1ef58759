package datastore

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
)

// scratch is a temporary file that nothing but this process can read. It has no name, so that a kill leaves no file.
// Its key is only in memory, so that the blocks which the disk gets back hold none of the cluster's Secrets.
type scratch struct {
	file   *os.File
	cipher cipher.Block
	// writing is the key stream at the file's end.
	writing cipher.Stream
	buffer  []byte
}

func newScratch(dir string) (*scratch, error) {
	key := make([]byte, 32)
	_, _ = rand.Read(key)
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(dir, ".scratch-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, errors.Join(err, file.Close())
	}
	s := &scratch{file: file, cipher: block, buffer: make([]byte, 64<<10)}
	s.writing = s.streamAt(0)
	return s, nil
}

func (s *scratch) streamAt(offset int64) cipher.Stream {
	var counter [aes.BlockSize]byte
	binary.BigEndian.PutUint64(counter[8:], uint64(offset/aes.BlockSize))
	stream := cipher.NewCTR(s.cipher, counter[:])
	skipped := counter[:offset%aes.BlockSize]
	stream.XORKeyStream(skipped, skipped)
	return stream
}

func (s *scratch) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		n := min(len(s.buffer), len(data)-written)
		s.writing.XORKeyStream(s.buffer, data[written:written+n])
		n, err = s.file.Write(s.buffer[:n])
		written += n
	}
	return written, err
}

func (s *scratch) ReadAt(to []byte, offset int64) (int, error) {
	n, err := s.file.ReadAt(to, offset)
	if n > 0 {
		s.streamAt(offset).XORKeyStream(to[:n], to[:n])
	}
	return n, err
}

func (s *scratch) Close() error { return s.file.Close() }
