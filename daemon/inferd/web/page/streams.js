export function showStreams() {}
