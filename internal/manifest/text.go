package manifest

import (
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// decodeText returns a file as UTF-8. A byte-order mark may say that it is UTF-16.
func decodeText(name string, data []byte) (piece, *Problem) {
	text, _, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	whole := piece{plainLines(text), Position{name, 1}}
	if err != nil {
		return piece{}, &Problem{whole.at(len(whole.text)), "this is not UTF-8 text; save the file as UTF-8"}
	}
	return whole, nil
}
