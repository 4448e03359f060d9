package jcs

const minLong = 512

// longContainers returns the number of items in each array or object that has at
// least minLong, by the offset of its opening bracket. It checks nothing: for
// malformed data the numbers are wrong, but no larger than valid data could have.
func longContainers(data []byte) map[int]int {
	type container struct{ start, items int }
	long := map[int]int{}
	var open []container
	inString := false
	for i := 0; i < len(data) && len(open) <= MaxDepth; i++ {
		switch c, last := data[i], len(open)-1; {
		case c == '"':
			inString = !inString
		case inString:
			if c == '\\' {
				i++ // what is escaped cannot end the string
			}
		case c == '[' || c == '{':
			open = append(open, container{i, 1})
		case last < 0:
		case c == ',' && data[i-1] != ',':
			open[last].items++
		case c == ']' || c == '}':
			if open[last].items >= minLong {
				long[open[last].start] = open[last].items
			}
			open = open[:last]
		}
	}
	// A truncated input is parsed up to its end before it fails.
	for _, unclosed := range open {
		long[unclosed.start] = unclosed.items
	}
	return long
}
