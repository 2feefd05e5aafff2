package config

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
)

// Source is where a configuration comes from: a file, the autoscaler's own pool
// flags, or both.
type Source struct {
	// Clouds are the clouds that the file and the flags may name.
	Clouds CloudSchemas

	File string
	// ValuesKey is set if File is Helm values, which have the config under this key.
	ValuesKey string
	// Nodes and Discovery are the values of --nodes and --node-group-auto-discovery.
	Nodes, Discovery []string
}

// Given reports whether s names anything to manage.
func (s Source) Given() bool { return s.File != "" || len(s.Nodes)+len(s.Discovery) > 0 }

// Load reads and parses the configuration.
func (s Source) Load() (Config, error) {
	data, err := s.Read()
	if err != nil {
		return Config{}, err
	}
	return s.Parse(data)
}

// Read returns the content of the file, if there is one. It stops one byte past MaxFileSize,
// which is enough for Parse to reject the file.
func (s Source) Read() ([]byte, error) {
	if s.File == "" {
		return nil, nil
	}
	f, err := os.Open(s.File)
	if err != nil {
		return nil, fmt.Errorf("read the config: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("read the config: %w", err)
	}
	return data, nil
}

// Parse combines the flags with data, the content of the file. Its error is
// ProblemsError.
func (s Source) Parse(data []byte) (Config, error) {
	doc := &document{name: s.File}
	f := file{Config: defaults()}
	if s.File != "" {
		f = parseFile(doc, data, s.Clouds, s.ValuesKey)
	}
	if len(doc.problems) > 0 && s.ValuesKey == "" {
		if values, _ := ReadHelmValues(s.File, data); values.ConfigKey != "" {
			return Config{}, ProblemsError{{Source: s.File, Cause: "these are Helm values: give a file with only what is under " + values.ConfigKey + ", and apiVersion: " + APIVersion}}
		}
	}
	flagProblems := s.applyFlags(&f.Config)

	// A mistake elsewhere is the likelier reason why nothing is selected.
	if len(flagProblems) == 0 && !doc.tooManyValues() {
		for _, entry := range f.entries {
			s.Clouds.checkSelection(entry)
		}
	}
	slices.SortStableFunc(doc.problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	problems := slices.Concat(doc.problems, flagProblems)
	if len(problems) == 0 && len(f.Clouds) == 0 {
		problems = ProblemsError{s.nothingToManage()}
	}
	if len(problems) > 0 {
		return Config{}, problems
	}
	return f.Config, nil
}

func (s Source) nothingToManage() Problem {
	if s.File == "" {
		return Problem{Source: "no pools", Cause: "give --config, --nodes or --node-group-auto-discovery"}
	}
	return Problem{Source: s.File, Field: "clouds", Cause: "required, unless --nodes or --node-group-auto-discovery is given"}
}
