"""What the outbox, the evidence, the totals and the baselines share: one idea of a fault, and of being safe.

| What happens                    | A store                                                                     |
|---------------------------------|-----------------------------------------------------------------------------|
| An I/O error, or a lock         | Keeps what it has, tries again, and reports it. It is never taken for damage |
| The file is deleted or emptied  | Begins a new one, and writes what it still holds                            |
| The content is damaged          | Sets the file aside, says so, and falls to the safe side                    |
| The version is newer            | Leaves the file alone, and says so                                          |
| The daemon is killed            | Has lost nothing that it was given. A power cut may take the last second    |
"""
