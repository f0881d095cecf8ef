package oracle

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// examples is how many cases a message names.
const examples = 3

// Quantity writes a measure's value with its unit, to three decimals at most.
func Quantity(value float64, unit string) string {
	text := strconv.FormatFloat(value, 'g', 3, 64)
	if size := math.Abs(value); size >= 1 && size < 1e12 {
		text = strconv.FormatFloat(math.Round(value*1000)/1000, 'f', -1, 64)
	}
	return strings.TrimSpace(text + " " + unit)
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.1f s", d.Seconds()) }

func is(n int) string {
	if n == 1 {
		return "is"
	}
	return "are"
}

func firstOf(n int) string {
	if n == 1 {
		return ""
	}
	return ", the first"
}

func on(node string) string {
	if node == "" {
		return ""
	}
	return " on " + node
}

// sentence ends text, whose last part came from outside, with one full stop.
func sentence(text string) string { return strings.TrimRight(text, ". \n") + "." }

// some joins the first few parts.
func some(parts []string, separator string) string {
	if len(parts) <= examples {
		return strings.Join(parts, separator)
	}
	return strings.Join(parts[:examples], separator) + separator + "and " + strconv.Itoa(len(parts)-examples) + " more"
}

// records names ascending numbers, as in "records 3-7, 9".
func records(numbers []uint64) string {
	if len(numbers) == 1 {
		return fmt.Sprint("record ", numbers[0])
	}
	var runs []string
	for i := 0; i < len(numbers); i++ {
		first := numbers[i]
		for i+1 < len(numbers) && numbers[i+1] == numbers[i]+1 {
			i++
		}
		if numbers[i] == first {
			runs = append(runs, fmt.Sprint(first))
		} else {
			runs = append(runs, fmt.Sprintf("%d-%d", first, numbers[i]))
		}
	}
	return "records " + some(runs, ", ")
}
