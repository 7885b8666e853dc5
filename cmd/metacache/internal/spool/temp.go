package spool

import "os"

// A TempFile is a file that only this user can read. Where the system allows, it has no
// name, so that not even a killed process leaves it behind.
type TempFile struct {
	*os.File
	named bool
}

// NewTempFile creates an empty one.
func NewTempFile() (*TempFile, error) {
	f, err := os.CreateTemp("", "metacache-")
	if err != nil {
		return nil, err
	}
	err = os.Remove(f.Name()) // which fails on Windows
	return &TempFile{f, err != nil}, nil
}

// Remove closes and deletes the file.
func (f *TempFile) Remove() {
	f.Close()
	if f.named {
		os.Remove(f.Name())
	}
}
