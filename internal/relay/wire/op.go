package wire

import "strconv"

// Op is a request's opcode.
type Op uint32

// The opcodes that reach a daemon through /dev/fuse.
const (
	OpLookup      Op = 1
	OpForget      Op = 2
	OpGetattr     Op = 3
	OpSetattr     Op = 4
	OpReadlink    Op = 5
	OpSymlink     Op = 6
	OpMknod       Op = 8
	OpMkdir       Op = 9
	OpUnlink      Op = 10
	OpRmdir       Op = 11
	OpRename      Op = 12
	OpLink        Op = 13
	OpOpen        Op = 14
	OpRead        Op = 15
	OpWrite       Op = 16
	OpStatfs      Op = 17
	OpRelease     Op = 18
	OpFsync       Op = 20
	OpSetxattr    Op = 21
	OpGetxattr    Op = 22
	OpListxattr   Op = 23
	OpRemovexattr Op = 24
	OpFlush       Op = 25
	OpInit        Op = 26
	OpOpendir     Op = 27
	OpReaddir     Op = 28
	OpReleasedir  Op = 29
	OpFsyncdir    Op = 30
	OpGetlk       Op = 31
	OpSetlk       Op = 32
	OpSetlkw      Op = 33
	OpAccess      Op = 34
	OpCreate      Op = 35
	OpInterrupt   Op = 36
	OpBmap        Op = 37
	OpDestroy     Op = 38
	OpIoctl       Op = 39
	OpPoll        Op = 40
	OpNotifyReply Op = 41
	OpBatchForget Op = 42
	OpFallocate   Op = 43
	OpReaddirplus Op = 44
	OpRename2     Op = 45
	OpLseek       Op = 46
	OpCopyRange   Op = 47
	OpSyncfs      Op = 50
	OpTmpfile     Op = 51
	OpStatx       Op = 52
	OpCopyRange64 Op = 53
)

// variable stands for a reply whose size depends on the request.
const variable = -1

// shape is the layout of one opcode's request and reply.
type shape struct {
	name   string
	fixed  int  // bytes before the names or data
	names  int  // terminated strings after that
	handle bool // the body starts with a file handle
	reply  int  // size of a successful reply's body
}

var shapes = [...]shape{
	OpLookup:      {name: "LOOKUP", names: 1, reply: 128},
	OpForget:      {name: "FORGET", fixed: 8},
	OpGetattr:     {name: "GETATTR", fixed: 16, reply: 104},
	OpSetattr:     {name: "SETATTR", fixed: 88, reply: 104},
	OpReadlink:    {name: "READLINK", reply: variable},
	OpSymlink:     {name: "SYMLINK", names: 2, reply: 128},
	OpMknod:       {name: "MKNOD", fixed: 16, names: 1, reply: 128},
	OpMkdir:       {name: "MKDIR", fixed: 8, names: 1, reply: 128},
	OpUnlink:      {name: "UNLINK", names: 1},
	OpRmdir:       {name: "RMDIR", names: 1},
	OpRename:      {name: "RENAME", fixed: 8, names: 2},
	OpLink:        {name: "LINK", fixed: 8, names: 1, reply: 128},
	OpOpen:        {name: "OPEN", fixed: 8, reply: 16},
	OpRead:        {name: "READ", fixed: 40, handle: true, reply: variable},
	OpWrite:       {name: "WRITE", fixed: 40, handle: true, reply: 8},
	OpStatfs:      {name: "STATFS", reply: 80},
	OpRelease:     {name: "RELEASE", fixed: 24, handle: true},
	OpFsync:       {name: "FSYNC", fixed: 16, handle: true},
	OpSetxattr:    {name: "SETXATTR", fixed: 8},
	OpGetxattr:    {name: "GETXATTR", fixed: 8, names: 1, reply: variable},
	OpListxattr:   {name: "LISTXATTR", fixed: 8, reply: variable},
	OpRemovexattr: {name: "REMOVEXATTR", names: 1},
	OpFlush:       {name: "FLUSH", fixed: 24, handle: true},
	OpInit:        {name: "INIT", fixed: 16, reply: variable},
	OpOpendir:     {name: "OPENDIR", fixed: 8, reply: 16},
	OpReaddir:     {name: "READDIR", fixed: 40, handle: true, reply: variable},
	OpReleasedir:  {name: "RELEASEDIR", fixed: 24, handle: true},
	OpFsyncdir:    {name: "FSYNCDIR", fixed: 16, handle: true},
	OpGetlk:       {name: "GETLK", fixed: 48, handle: true, reply: 24},
	OpSetlk:       {name: "SETLK", fixed: 48, handle: true},
	OpSetlkw:      {name: "SETLKW", fixed: 48, handle: true},
	OpAccess:      {name: "ACCESS", fixed: 8},
	OpCreate:      {name: "CREATE", fixed: 16, names: 1, reply: 144},
	OpInterrupt:   {name: "INTERRUPT", fixed: 8},
	OpBmap:        {name: "BMAP", fixed: 16, reply: 8},
	OpDestroy:     {name: "DESTROY"},
	OpIoctl:       {name: "IOCTL", fixed: 32, handle: true, reply: variable},
	OpPoll:        {name: "POLL", fixed: 24, handle: true, reply: 8},
	OpNotifyReply: {name: "NOTIFY_REPLY", fixed: 40},
	OpBatchForget: {name: "BATCH_FORGET", fixed: 8},
	OpFallocate:   {name: "FALLOCATE", fixed: 32, handle: true},
	OpReaddirplus: {name: "READDIRPLUS", fixed: 40, handle: true, reply: variable},
	OpRename2:     {name: "RENAME2", fixed: 16, names: 2},
	OpLseek:       {name: "LSEEK", fixed: 24, handle: true, reply: 8},
	OpCopyRange:   {name: "COPY_FILE_RANGE", fixed: 56, handle: true, reply: 8},
	OpSyncfs:      {name: "SYNCFS", fixed: 8},
	OpTmpfile:     {name: "TMPFILE", fixed: 16, names: 1, reply: 144},
	OpStatx:       {name: "STATX", fixed: 24, reply: 288},
	OpCopyRange64: {name: "COPY_FILE_RANGE_64", fixed: 56, handle: true, reply: 8},
}

func (op Op) shape() shape {
	if uint64(op) < uint64(len(shapes)) {
		return shapes[op]
	}
	return shape{}
}

func (op Op) String() string {
	if name := op.shape().name; name != "" {
		return name
	}
	return "opcode " + strconv.FormatUint(uint64(op), 10)
}
