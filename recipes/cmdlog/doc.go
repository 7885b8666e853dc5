// Package cmdlog keeps an ordered log of commands, which every server replays
// through the same deterministic [Machine] to reach the same state.
//
// Replay performs no effect. What a command must do to the outside world is
// stored together with the command, and stays pending until the one executor,
// [Log.Execute], has carried it out. So a restart neither repeats an effect that
// is recorded as done nor loses one that is not.
//
// Snapshots replace old commands automatically. The file docs/recipes/cmdlog.md
// describes them, the stored records and the limits.
package cmdlog
