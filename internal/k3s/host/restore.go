package host

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"io/fs"
	"math"
	"regexp"
	"strconv"
)

const downloadScript = `IFS= read -r path
if [ ! -f ".$path" ]; then echo -1; exit; fi
echo $(wc -c <".$path")
cat ".$path"
`

const freeScript = `IFS= read -r path
df -Pk ".$path"
`

// Download implements Host.
func (s *Shell) Download(ctx context.Context, path string, receive func(size int64, content io.Reader) error) error {
	return s.run(ctx, downloadScript, []string{path}, nil, func(output *bufio.Reader) error {
		var size int64
		if _, err := fmt.Fscanln(output, &size); err != nil {
			return errGarbled
		}
		if size < 0 {
			return fs.ErrNotExist
		}
		content := &io.LimitedReader{R: output, N: size}
		if err := receive(size, content); err != nil {
			return err
		}
		if _, err := output.ReadByte(); content.N > 0 || err == nil {
			return errGarbled
		}
		return nil
	})
}

// availableColumn comes before the percentage. The columns at both ends may hold spaces.
var availableColumn = regexp.MustCompile(` (\d+) +\d+% `)

// Free implements Host.
func (s *Shell) Free(ctx context.Context, path string) (int64, error) {
	text, err := s.output(ctx, freeScript, path)
	if err != nil {
		return 0, err
	}
	found := availableColumn.FindSubmatch(text)
	if found == nil {
		// Some file systems do not count.
		return math.MaxInt64, nil
	}
	kibibytes, err := strconv.ParseInt(string(found[1]), 10, 53)
	return kibibytes << 10, err
}
