package demo

import (
	"fmt"
	"io"
	"strconv"
	"time"

	"charm.land/lipgloss/v2"
	"charm.land/lipgloss/v2/table"

	"github.com/belay-storage/belay/internal/report"
)

func introduction() string {
	return fmt.Sprintf(`Two mounts of the same FUSE daemon, one plain and one kept by Belay. On each, a
program appends %d records through one open file, with an fsync after %d.
After %d, the daemon gets kill -9.
`, recordsBeforeSync+recordsBeforeKill+recordsAfterKill, recordsBeforeSync, recordsBeforeSync+recordsBeforeKill)
}

// Render shows the two sides next to each other, in colour if out is a terminal.
func (r Result) Render(out io.Writer) error {
	plain, kept := r.Plain.cells(), r.Kept.cells()
	grid := table.New().
		Border(lipgloss.RoundedBorder()).
		BorderStyle(lipgloss.NewStyle().Faint(true)).
		Headers("", "Plain mount", "Kept by Belay").
		StyleFunc(func(row, _ int) lipgloss.Style {
			return lipgloss.NewStyle().Padding(0, 1).Bold(row == table.HeaderRow)
		})
	for i, label := range [...]string{"Errors", "Writes lost", "Pause", "Daemon"} {
		grid.Row(label, plain[i], kept[i])
	}

	text := introduction() + "\n" + grid.Render() + "\n"
	if r.Plain.Errors > 0 {
		text += "\nOn the plain mount the program got \"" + report.Printable(r.Plain.LastError) + "\".\n"
	}
	text += "Lost writes had succeeded, and are not in the daemon's store.\n" +
		"It ran in " + string(r.Setting) + ", and left nothing behind.\n" +
		"\nKeep a mount of your own:  belay mount /mnt/s3 -- rclone mount remote: {}\n"
	_, err := lipgloss.Fprint(out, text)
	return err
}

func (s Side) cells() [4]string {
	pause := "never resumed"
	if s.Resumed {
		pause = fmt.Sprintf("%.1f ms", float64(s.Pause)/float64(time.Millisecond))
	}
	daemon := fmt.Sprintf("%d killed", s.KilledPID)
	if s.NewPID != 0 {
		daemon += fmt.Sprintf(", %d took over", s.NewPID)
	}
	return [...]string{
		coloured(strconv.Itoa(s.Errors), s.Errors == 0),
		coloured(fmt.Sprintf("%d of %d", s.Lost, s.Acknowledged), s.Lost == 0),
		coloured(pause, s.Resumed),
		daemon,
	}
}

func coloured(text string, good bool) string {
	if good {
		return lipgloss.NewStyle().Foreground(lipgloss.Green).Render(text)
	}
	return lipgloss.NewStyle().Foreground(lipgloss.Red).Render(text)
}
