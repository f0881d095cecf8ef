package helm

import (
	"encoding/json"
	"fmt"

	"github.com/google/jsonschema-go/jsonschema"
)

// checkSchema holds values to a chart's values.schema.json. Helm's own validator has initializers
// that would slow the start of every command.
func checkSchema(text []byte, values Values) error {
	var schema jsonschema.Schema
	if err := json.Unmarshal(text, &schema); err != nil {
		return fmt.Errorf("read the chart's schema: %w", err)
	}
	resolved, err := schema.Resolve(nil)
	if err != nil {
		return fmt.Errorf("read the chart's schema: %w", err)
	}
	if err := resolved.Validate(values); err != nil {
		return fmt.Errorf("a value does not fit the chart: %w", err)
	}
	return nil
}
