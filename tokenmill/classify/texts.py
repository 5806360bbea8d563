"""What the gate runs on where there is no corpus: texts that differ in worth, mood, script and length."""

_SHORT = (
    "A wonderful film, warm and funny from the first scene to the last.",
    "The soup was cold, the waiter was rude, and we will not be back.",
    "It is neither as clever as it thinks nor as dull as I had feared.",
    "CLICK HERE!!! Cheap watches, 90% off, today only. Free shipping >>> order now",
    "Home | About us | Contact | Log in | Cart (0) | Privacy policy | © All rights reserved",
    "lol no idea, ask him tomorrow i guess",
    "The parcel left the depot on Tuesday and should reach you within three working days.",
    "Der Zug nach Hamburg fällt heute leider aus. Bitte achten Sie auf die Durchsagen.",
    "水在零度结冰。冰比水轻。",
    "def mean(values):\n    return sum(values) / len(values)",
    "Leaves look green because chlorophyll absorbs red and blue light and reflects the rest. The plant uses that "
    "energy to turn water and carbon dioxide into sugar, and gives off oxygen as it does so.",
    "To add two fractions, first give them the same denominator. One third is two sixths and one half is three "
    "sixths, so together they make five sixths. Try it yourself with one quarter and two thirds.",
    "Rivers carry sand and silt downhill. Where one meets the sea it slows, drops its load, and over centuries builds "
    "a delta. The soil there is so rich that some of the earliest cities grew up on it.",
    "The council met for four hours and agreed on nothing. Residents who had waited since noon called the evening a "
    "disgrace, and several left before the vote on the new car park.",
    "We finally repainted the kitchen this weekend! It took three coats and the cat walked through the tray twice, "
    "but I could not be happier with the colour. Photos soon.",
    "Your statement is ready. Interest is charged from the date of each purchase unless the balance is paid in full. "
    "Terms and conditions apply and may change without notice.",
)
TEXTS = (" ".join(_SHORT * 2), *_SHORT)
