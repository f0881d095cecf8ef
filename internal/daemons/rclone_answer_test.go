package daemons

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belay-storage/belay/internal/relay"
)

// Records of a file of 20 bytes.
const (
	awaitsUpload     = `{"Dirty":true,"Rs":[{"Pos":0,"Size":20}],"Size":20}`
	partlyDownloaded = `{"Dirty":true,"Rs":[{"Pos":0,"Size":19}],"Size":20,"Fingerprint":"20"}`
	uploaded         = `{"Dirty":false,"Rs":[{"Pos":0,"Size":20}],"Size":20,"Fingerprint":"20"}`
)

// testCache is a write cache as rclone lays it out.
type testCache struct {
	t      *testing.T
	top    string
	queue  Queue
	mender *Mender
}

func newTestCache(t *testing.T) *testCache {
	t.Helper()
	c := &testCache{t: t, top: t.TempDir()}
	c.queue = Queue{Folder: filepath.Join(c.top, "vfsMeta/remote"), Delay: time.Second}
	c.restart()
	return c
}

func (c *testCache) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *testCache) eventually(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("still waiting for %s", what)
		}
	}
}

func (c *testCache) put(path, record string) entry {
	c.t.Helper()
	e := c.queue.entry(path)
	c.must(errors.Join(os.MkdirAll(filepath.Dir(e.dataFile), 0o700), os.MkdirAll(filepath.Dir(e.recordFile), 0o700),
		os.WriteFile(e.dataFile, make([]byte, 20), 0o600), os.WriteFile(e.recordFile, []byte(record), 0o600)))
	return e
}

// restart starts afresh, as after the death of the holder.
func (c *testCache) restart() relay.Inheritance {
	c.t.Helper()
	c.mender = new(Mender)
	c.must(c.mender.Mend(c.queue))
	inherited, err := c.mender.Inheritance(c.queue, time.Nanosecond)
	c.must(err)
	return inherited
}

func (c *testCache) ask(paths ...string) []relay.CacheReport {
	var question relay.CacheQuestion
	for _, path := range paths {
		question.Paths = append(question.Paths, []byte(path))
	}
	return c.mender.Answer(question).Reports
}

func TestAnswerSaysWhatAKillWouldDoToEachPath(t *testing.T) {
	cache := newTestCache(t)
	for path, record := range map[string]string{
		"waits": awaitsUpload, "stored": uploaded, "torn": "", "mixed/deep/waits": awaitsUpload, "mixed/partial": partlyDownloaded,
		"bell\a": awaitsUpload,
	} {
		cache.put(path, record)
	}
	itself := []relay.Upload{{Size: 20}}
	for path, want := range map[string]relay.CacheReport{
		"waits":       {State: relay.CacheSafe, Uploads: itself},
		"stored":      {State: relay.CacheUploaded},
		"torn":        {State: relay.CacheUnsafe, Uploads: []relay.Upload{{Size: 20}}},
		"missing":     {State: relay.CacheAbsent},
		"stored/file": {State: relay.CacheAbsent},
		"mixed":       {State: relay.CacheUnsafe, Uploads: []relay.Upload{{Path: "deep/waits", Size: 20}, {Path: "partial", Size: 20}}},
		"bell␇":       {State: relay.CacheSafe, Guessed: true, Uploads: itself},
		"../remote":   {State: relay.CacheUnsafe},
	} {
		if got := cache.ask(path); !reflect.DeepEqual(got, []relay.CacheReport{want}) {
			t.Errorf("%q gives %+v, want %+v", path, got, want)
		}
	}
}

func TestARecordThatIsTornForAMomentIsReadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := newTestCache(t)
		e := cache.put("file", "")
		written := make(chan error, 1)
		time.AfterFunc(5*time.Millisecond, func() { written <- os.WriteFile(e.recordFile, []byte(uploaded), 0o600) })
		if state := cache.ask("file")[0].State; state != relay.CacheUploaded {
			t.Errorf("its state is %d", state)
		}
		cache.must(<-written)
	})
}

func TestWrittenFileThatTheCacheSeemsToLackIsSafeOnlyIfAllAre(t *testing.T) {
	cache := newTestCache(t)
	question := relay.CacheQuestion{Paths: [][]byte{[]byte("README")}, Written: true}
	e := cache.put("readme", partlyDownloaded)
	if state := cache.mender.Answer(question).Reports[0].State; state != relay.CacheUnsafe {
		t.Errorf("beside an unsafe file, its state is %d", state)
	}
	cache.put("readme", awaitsUpload)
	if state := cache.mender.Answer(question).Reports[0].State; state != relay.CacheAbsent || !e.isSealed() {
		t.Errorf("its state is %d, and the other is sealed: %v", state, e.isSealed())
	}
}

func TestFileIsFoundInACacheWhoseOwnPartIsUnknown(t *testing.T) {
	cache := newTestCache(t)
	e := cache.put("bucket/folder/file", awaitsUpload)
	cache.queue = cache.queue.Whole()
	if inherited := cache.restart(); !inherited.Unrooted || len(inherited.Uploads) != 1 {
		t.Errorf("the inheritance is %+v", inherited)
	}
	if got := cache.ask("folder/file", "older/file"); got[0].State != relay.CacheSafe || !got[0].Guessed || got[1].State != relay.CacheAbsent {
		t.Errorf("the reports are %+v", got)
	}
	cache.must(os.Chtimes(e.recordFile, time.Unix(1, 0), time.Unix(1, 0)))
	if inherited := cache.restart(); inherited.Uploads != nil {
		t.Errorf("another mount's upload is inherited: %+v", inherited)
	}
}

func TestSealComesOffOnceTheUploadIsDone(t *testing.T) {
	cache := newTestCache(t)
	done, waits := cache.put("done", awaitsUpload), cache.put("waits", awaitsUpload)
	if cache.ask("done", "waits"); !done.isSealed() {
		t.Fatal("the record is not sealed")
	}
	cache.put("done", uploaded)
	cache.eventually("the seal to come off", func() bool { return !done.isSealed() })
	if !waits.isSealed() {
		t.Error("a file that awaits its upload has lost its seal")
	}
}

func TestInheritanceIncludesUploadsThatEndedBeforeTheMount(t *testing.T) {
	cache := newTestCache(t)
	cache.queue.PartialSuffix = partialSuffix("/old")
	cache.put("a/waits", awaitsUpload)
	cache.put("b/stored", uploaded)
	cache.put("c/sent before the mount", awaitsUpload)
	cache.must(cache.mender.Mend(cache.queue))
	cache.put("c/sent before the mount", uploaded)
	cache.queue.PartialSuffix, cache.queue.Delay = partialSuffix("/new"), math.MaxInt64
	inherited, err := cache.mender.Inheritance(cache.queue, time.Hour)
	cache.must(err)
	if got := inherited.Partials; !slices.Equal(got.Folders, []string{"a", "c"}) || len(got.Suffixes) != 2 {
		t.Errorf("the partial uploads are %+v", got)
	}
	want := []relay.Upload{{Path: "a/waits", Size: 20}, {Path: "c/sent before the mount", Size: 20, Done: true}}
	if !slices.Equal(inherited.Uploads, want) {
		t.Errorf("the uploads are %+v, want %+v", inherited.Uploads, want)
	}
	if inherited.NotBefore != math.MaxInt64 {
		t.Errorf("uploads that are off start at %v", inherited.NotBefore)
	}
}
