package history

import "testing"

func FuzzDecode(f *testing.F) {
	a, _ := randomHistory(1, true)
	for _, c := range a.log {
		f.Add(c.Append(nil))
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		c, err := Decode(record)
		if err != nil {
			return
		}
		if again, err := Decode(c.Append(nil)); err != nil || again != c {
			t.Errorf("%+v comes back as %+v, %v", c, again, err)
		}
	})
}
